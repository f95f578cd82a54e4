// Guesses at how a tensor was rearranged, from its first line along the axes that matter.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <vector>

#include "types.hpp"

namespace lens::elementwise {

class Samples {
 public:
  struct Line {
    std::vector<double> base;
    std::vector<double> other;
  };

  void add(const Block& base, const Block& other);
  void append(const Samples& next);
  [[nodiscard]] Hints hints(const Tensor& tensor, const Request& request, const Sums& sums) const;

 private:
  Line first_axis_;
  Line column_;  // along the last axis but one
  Line row_;
};

}  // namespace lens::elementwise
