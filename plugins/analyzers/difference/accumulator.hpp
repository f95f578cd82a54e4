// All that is known of a run of aligned blocks.
#pragma once

#include "distances.hpp"
#include "hints.hpp"

namespace lens::difference {

class Accumulator {
 public:
  void add(const Block& base, const Block& other);
  void append(const Accumulator& next);
  [[nodiscard]] Result result(const Tensor& base) const;

 private:
  Distances distances_;
  Samples samples_;
  Hash base_hash_;
  Hash other_hash_;
  bool have_same_bits_ = true;
  bool is_other_rounded_ = true;  // from the base
  bool is_base_rounded_ = true;
};

}  // namespace lens::difference
