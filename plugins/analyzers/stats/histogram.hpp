// Counts finite values by sign and magnitude. The bins lie in pages of 128 magnitudes, so that bit patterns are counted
// into it, and histograms are added, a vector at a time. It takes 1 KiB for each page that is used.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <lens/sdk/dtype.hpp>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "kernels.hpp"

namespace lens::stats {

struct Bin {
  double value;
  std::uint64_t count;
};

// Occupied bins, in ascending order.
using Bins = std::vector<Bin>;

// Ranks count from 0. There must be a bin.
double value_at_rank(const Bins& bins, std::uint64_t rank);

// Interpolates between ranks, as NumPy's `quantile` does by default. There must be a bin.
double quantile(const Bins& bins, double share);

class Histogram {
 public:
  // What a bin stands for. A magnitude's key is the number of its bin, and is 0 only for zero.
  enum class Keys {
    rounded,  // any double, to 8 significant bits: an error of at most 0.39%, and none for a BF16 or an FP8
    f16,      // the pattern
    whole,    // the integer
  };

  // Side 0 is positive, and side 1 negative.
  struct Page {
    using Counts = std::array<Counters, 2>;

    alignas(64) Counts low = {};
    std::array<std::uint64_t, 2> totals = {};
    std::vector<Counts> high = {};  // one, once a total has passed 32 bits

    [[nodiscard]] std::uint64_t total() const { return totals[0] + totals[1]; }
    [[nodiscard]] std::uint64_t at(std::size_t side, std::size_t bin) const {
      return low[side][bin] | (high.empty() ? 0 : std::uint64_t{high.front()[side][bin]} << 32);
    }
    void add(std::size_t side, std::size_t bin, std::uint64_t count);
  };

  explicit Histogram(Keys keys = Keys::rounded) : keys_(keys) {}

  // Unless keys are rounded, the value must have one of its own.
  void add(double value, std::uint64_t count = 1);
  // It has the same keys, unless these are rounded.
  void add(const Histogram& more);
  // The page that begins with this magnitude, which is above zero. The caller may add a slab to its low counts and
  // totals.
  Page& page_from(double magnitude) { return page(key_of(magnitude) / page_bins); }
  void reserve(std::size_t pages) { pages_.reserve(pages); }

  [[nodiscard]] std::uint64_t zero_count() const { return zeros_; }
  [[nodiscard]] Bins bins() const;
  // The values of the first and the last of those. There must be one.
  [[nodiscard]] std::pair<double, double> range() const;

  // The pages that are not empty have numbers in this range.
  [[nodiscard]] std::uint32_t first_page() const { return first_page_; }
  [[nodiscard]] std::uint32_t end_page() const { return first_page_ + static_cast<std::uint32_t>(places_.size()); }
  // For a number in that range. Null if it is empty.
  [[nodiscard]] const Page* find_page(std::uint32_t number) const {
    const std::uint16_t place = places_[number - first_page_];
    return place != 0 ? &pages_[place - 1] : nullptr;
  }

  [[nodiscard]] double magnitude_of(std::uint32_t key) const {
    if (keys_ != Keys::rounded)
      return keys_ == Keys::whole ? key : double{f16_to_float(static_cast<std::uint16_t>(key))};
    return key >= smallest_normal_key ? from_top_bits(key - subnormal_room) : from_top_bits(key) / subnormal_scale;
  }

 private:
  // A rounded key is a double's exponent and the top 7 bits of its mantissa. Subnormals are scaled up first, so that
  // they keep as many bits as any other value; the exponents of the rest move up to make room for them.
  static constexpr int dropped_bits = 52 - 7;
  static constexpr std::uint32_t subnormal_room = 64 << 7;
  static constexpr double subnormal_scale = 0x1p64;
  static constexpr std::uint32_t smallest_normal_key = subnormal_room + (1 << 7);

  static double from_top_bits(std::uint32_t bits) {
    return std::min(std::bit_cast<double>(std::uint64_t{bits} << dropped_bits), std::numeric_limits<double>::max());
  }

  [[nodiscard]] std::uint32_t key_of(double magnitude) const;
  // The value of one sign with the largest or the smallest magnitude.
  [[nodiscard]] std::optional<double> outermost(std::size_t side, bool is_largest) const;
  Page& page(std::uint32_t number);
  void add_page(std::uint32_t number);

  Keys keys_;
  std::uint64_t zeros_ = 0;
  std::uint32_t first_page_ = 0;
  std::vector<std::uint16_t> places_;  // from the first page: one more than its position in `pages_`, or 0
  std::vector<Page> pages_;
};

}  // namespace lens::stats
