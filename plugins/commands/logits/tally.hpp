// Gathers consecutive positions, in memory that does not grow with their number.
#pragma once

#include <map>

#include "summary.hpp"

namespace lens::logits {

class Tally {
 public:
  void add(const Position& position, bool is_listed);
  // `next` follows directly on these positions.
  void merge(const Tally& next);
  [[nodiscard]] Summary summarize() const;

 private:
  struct Bin {
    std::uint64_t count = 0;
    double largest = 0;
  };

  void count_kl(const Bin& values);
  void consider_as_worst(const Position& position);
  [[nodiscard]] double kl_percentile(unsigned percent) const;

  Summary summary_;
  std::map<std::uint64_t, Bin> kl_bins_;  // by the leading bits of the value
};

}  // namespace lens::logits
