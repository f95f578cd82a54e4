// Counts finite doubles of any size, rounded to 8 significant bits: an error of at most 0.39%, and none for a BF16.
// It takes 1 KiB for each sign and power of two that occurs.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "distribution.hpp"

namespace lens::stats {

class RoundedCounter {
 public:
  RoundedCounter();

  void add(double value, std::uint64_t count = 1);
  void add(const Histogram& histogram);

  [[nodiscard]] Histogram histogram() const;
  [[nodiscard]] bool empty() const { return pages_.empty(); }
  void clear();

 private:
  static constexpr std::uint32_t bins_per_page = 128;
  struct Page {
    std::uint32_t number;
    std::array<std::uint64_t, bins_per_page> counts;
  };

  void add_page(std::uint32_t number);

  std::vector<Page> pages_;
  std::vector<std::uint16_t> places_;  // by page number: one more than its position in `pages_`, or 0
};

}  // namespace lens::stats
