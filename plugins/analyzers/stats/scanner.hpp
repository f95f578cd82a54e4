// Turns the blocks of a slab into a distribution, by the fastest way that suits their dtype.
#pragma once

#include <lens/abi/base.h>

#include <cstdint>
#include <span>

#include "distribution.hpp"
#include "kernels.hpp"
#include "pattern_counter.hpp"

namespace lens::stats {

// Holds the scratch space of one thread. A slab's distribution is complete only after `end_slab`.
class Scanner {
 public:
  explicit Scanner(std::unique_ptr<Avx512Counter> avx512 = Avx512Counter::create()) : patterns_(std::move(avx512)) {}

  // Up to 16 bits, the count of each pattern tells everything.
  void add(std::span<const std::uint8_t> patterns) { patterns_.add(patterns); }
  void add(std::span<const std::uint16_t> patterns) { patterns_.add(patterns); }
  void add(std::span<const float> values, Distribution& slab);
  void add(std::span<const double> values, Distribution& slab);

  void end_slab(lens_dtype dtype, Distribution& slab);

 private:
  std::size_t measure(std::span<const float> chunk, std::uint16_t* rounded, SideJob job, Distribution& slab);
  void measure_then_count(std::span<const float> values, Distribution& slab);
  void measure_while_counting(std::span<const float> values, Distribution& slab);
  template <class Real>
  void add_one_by_one(std::span<const Real> values, Distribution& slab);
  void take_linear_page(lens_dtype dtype, std::uint16_t first, Histogram& histogram);
  void take_any_page(lens_dtype dtype, std::uint16_t first, Distribution& slab);
  Moments take_parts();

  // Some of the values of a slab.
  struct Part {
    double count;
    double sum;  // of their distances from `origin_`
    double squared_deviations;
  };

  PatternCounter patterns_;
  std::vector<Part> parts_;
  double origin_ = 0;  // One of the values, if they are F32s, so that nearly equal means do not cancel.
};

}  // namespace lens::stats
