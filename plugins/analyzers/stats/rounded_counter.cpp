#include "rounded_counter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace lens::stats {
namespace {

// A magnitude's code is its exponent and the top 7 bits of its mantissa. Subnormals are scaled up first, so that they
// keep as many bits as any other value; the exponents of the rest move up to make room for them.
constexpr int dropped_bits = 52 - 7;
constexpr std::uint32_t subnormal_room = 64 << 7;
constexpr double subnormal_scale = 0x1p64;
constexpr std::uint32_t smallest_normal_code = subnormal_room + (1 << 7);
// A key is this plus or minus a code, so keys ascend with their values.
constexpr std::uint32_t zero_key = subnormal_room + (2048 << 7);

std::uint32_t top_bits(double magnitude) {
  constexpr std::uint64_t half = std::uint64_t{1} << (dropped_bits - 1);
  return static_cast<std::uint32_t>((std::bit_cast<std::uint64_t>(magnitude) + half) >> dropped_bits);
}

double from_top_bits(std::uint32_t bits) {
  return std::min(std::bit_cast<double>(std::uint64_t{bits} << dropped_bits), std::numeric_limits<double>::max());
}

inline std::uint32_t key_of(double value) {
  const double magnitude = std::abs(value);
  const bool is_normal = magnitude >= std::numeric_limits<double>::min();
  const std::uint32_t code = is_normal ? top_bits(magnitude) + subnormal_room : top_bits(magnitude * subnormal_scale);
  return zero_key + code - 2 * code * static_cast<std::uint32_t>(std::signbit(value));  // no branch on a random sign
}

double value_of(std::uint32_t key) {
  const std::uint32_t code = key < zero_key ? zero_key - key : key - zero_key;
  const double magnitude =
      code >= smallest_normal_code ? from_top_bits(code - subnormal_room) : from_top_bits(code) / subnormal_scale;
  return key < zero_key ? -magnitude : magnitude;
}

}  // namespace

RoundedCounter::RoundedCounter() : places_(2 * std::size_t{zero_key} / bins_per_page) {}

void RoundedCounter::add_page(std::uint32_t number) {
  pages_.push_back({number, {}});
  places_[number] = static_cast<std::uint16_t>(pages_.size());
}

void RoundedCounter::add(double value, std::uint64_t count) {
  const std::uint32_t key = key_of(value);
  const std::uint32_t number = key / bins_per_page;
  if (places_[number] == 0) add_page(number);
  pages_[places_[number] - 1U].counts[key % bins_per_page] += count;
}

void RoundedCounter::add(const Histogram& histogram) {
  for (auto bin = histogram.begin(); bin != histogram.end();) {
    const std::uint32_t number = key_of(bin->value) / bins_per_page;
    if (places_[number] == 0) add_page(number);
    std::uint64_t* const counts = pages_[places_[number] - 1U].counts.data();
    for (std::uint32_t key = 0; bin != histogram.end() && (key = key_of(bin->value)) / bins_per_page == number; ++bin)
      counts[key % bins_per_page] += bin->count;
  }
}

Histogram RoundedCounter::histogram() const {
  std::vector<const Page*> ascending;
  ascending.reserve(pages_.size());
  for (const Page& used : pages_) ascending.push_back(&used);
  std::sort(ascending.begin(), ascending.end(), [](const Page* a, const Page* b) { return a->number < b->number; });

  Histogram bins;
  for (const Page* used : ascending) {
    for (std::uint32_t i = 0; i < bins_per_page; ++i) {
      if (used->counts[i] != 0) bins.push_back({value_of(used->number * bins_per_page + i), used->counts[i]});
    }
  }
  return bins;
}

void RoundedCounter::clear() {
  for (const Page& used : pages_) places_[used.number] = 0;
  pages_.clear();
}

}  // namespace lens::stats
