// Simple causes of a difference: a cast, or a rearrangement, guessed from its first line along the axes that matter.
#pragma once

#include <vector>

#include <lens/sdk/analyzer.hpp>

#include "elements.hpp"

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

// Whether each element of `to` is that of `from`, rounded to nearest-even. An integer must keep its value.
bool is_rounded(const Block& from, const Block& to);

}  // namespace lens::elementwise
