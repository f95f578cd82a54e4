// All that is known of a run of aligned blocks.
#pragma once

#include "distances.hpp"
#include "hints.hpp"

namespace lens::elementwise {

class Accumulator {
 public:
  void add(const Block& base, const Block& other);
  void append(const Accumulator& next);
  [[nodiscard]] Result result(const Tensor& base) const;

 private:
  void add_peaks(const Block& base, std::uint64_t group);

  Distances distances_;
  Samples samples_;
  Hash base_hash_;
  Hash other_hash_;
  bool have_same_bits_ = true;
  bool is_other_rounded_ = true;  // from the base
  bool is_base_rounded_ = true;
  bool is_within_half_step_ = true;
  Wide peak_squares_ = 0;         // of groups within a row
  Wide largest_peak_square_ = 0;  // if they are longer
};

}  // namespace lens::elementwise
