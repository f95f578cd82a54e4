#include "tally.hpp"

#include <cmath>
#include <cstring>
#include <lens/sdk/error.hpp>

namespace lens::stats {
namespace {

Error broken_tally() { return {LENS_FAILED, "a worker's tally of statistics is damaged; run the analysis again"}; }

template <class Plain>
void put(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_text(std::string& bytes, std::string_view text) {
  put<std::uint64_t>(bytes, text.size());
  bytes += text;
}

std::string_view take_bytes(std::string_view& bytes, std::uint64_t size) {
  if (size > bytes.size()) throw broken_tally();
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

template <class Plain>
Plain take(std::string_view& bytes) {
  Plain value{};
  std::memcpy(&value, take_bytes(bytes, sizeof value).data(), sizeof value);
  return value;
}

std::string take_text(std::string_view& bytes) { return std::string(take_bytes(bytes, take<std::uint64_t>(bytes))); }

}  // namespace

std::string serialize(const Tally& tally) {
  std::string bytes;
  for (const auto& [group, counter] : tally) {
    put_text(bytes, group.bucket);
    put_text(bytes, group.component);
    put<std::uint8_t>(bytes, group.in_global ? 1 : 0);
    const Histogram histogram = counter.histogram();
    put<std::uint64_t>(bytes, histogram.size());
    for (const Bin& bin : histogram) put(bytes, bin);
  }
  return bytes;
}

void add_serialized(Tally& tally, std::string_view bytes) {
  while (!bytes.empty()) {
    RoundedCounter& counter = tally[Group{take_text(bytes), take_text(bytes), take<std::uint8_t>(bytes) != 0}];
    for (auto left = take<std::uint64_t>(bytes); left > 0; --left) {
      const Bin bin = take<Bin>(bytes);
      if (!std::isfinite(bin.value)) throw broken_tally();
      counter.add(bin.value, bin.count);
    }
  }
}

}  // namespace lens::stats
