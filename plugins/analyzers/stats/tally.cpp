#include "tally.hpp"

#include <cmath>

#include "lib/tally/bytes.hpp"

namespace lens::stats {

std::string serialize(const Tally& groups) {
  std::string bytes;
  for (const auto& [group, counter] : groups) {
    tally::put(bytes, group.bucket);
    tally::put(bytes, group.component);
    tally::put<std::uint8_t>(bytes, group.in_global ? 1 : 0);
    tally::put(bytes, counter.bins());
  }
  return bytes;
}

void add_serialized(Tally& groups, std::string_view bytes) {
  constexpr const char* damaged = "a worker's tally of statistics is damaged; run the analysis again";
  for (tally::Reader in{bytes, damaged}; !in.rest.empty();) {
    Histogram& counter = groups[{in.take<std::string>(), in.take<std::string>(), in.take<std::uint8_t>() != 0}];
    for (const Bin& bin : in.take<Bins>()) {
      if (!std::isfinite(bin.value)) throw Error(LENS_FAILED, damaged);
      counter.add(bin.value, bin.count);
    }
  }
}

}  // namespace lens::stats
