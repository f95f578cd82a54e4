// Tells whether a model still has the values that it was initialized with.
#include <cmath>
#include <lens/vocabulary/tags.hpp>

#include "checkpoint_metrics.hpp"

namespace lens::stats {
namespace {

// How many tensors were seen, and how many of them had a property.
struct Share {
  std::size_t seen = 0;
  std::size_t with_it = 0;

  void add(bool has_it) {
    ++seen;
    with_it += has_it ? 1 : 0;
  }
  [[nodiscard]] bool is_all(std::size_t fewest) const { return with_it == seen && seen >= fewest; }
  [[nodiscard]] bool is_most() const { return 2 * with_it > seen; }
};

// The largest of n normal values lies near sqrt(2 ln n). Training grows heavier tails in some matrices.
double normal_reach(double count) { return std::sqrt(2 * std::log(count)) + 1.5; }

}  // namespace

bool is_untrained(const Checkpoint& checkpoint) {
  constexpr std::uint64_t enough_values = 256;
  constexpr std::size_t enough_normal_matrices = 16;
  Share constant_norms;
  Share constant_biases;
  Share constant_variances;
  Share uniform;
  Share normal;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<double> deviation = checkpoint.metric(tensor, "std");
    if (!deviation) continue;
    const double largest = checkpoint.metric(tensor, "max_abs").value_or(0);
    const std::string_view bucket = tensor.bucket();
    if (bucket == bucket::norm_scale) {
      constant_norms.add(*deviation == 0);
    } else if (bucket == bucket::bias) {
      constant_biases.add(*deviation == 0);
    } else if (bucket == bucket::buffer && tensor.has_tag(tag::variance)) {
      constant_variances.add(*deviation == 0);
    } else if (bucket == bucket::kernel && largest > 0 && tensor.element_count() >= enough_values) {
      uniform.add(largest < uniform_reach * *deviation);
      normal.add(largest < normal_reach(static_cast<double>(tensor.element_count())) * *deviation);
    }
  }
  // Some draw the scales of their batch norms at random, but those have seen no batch yet.
  if (!constant_norms.is_all(0)) return constant_variances.is_all(2) && constant_biases.is_most();
  return constant_norms.is_all(2) || constant_biases.is_all(2) || uniform.is_all(1) ||
         normal.is_all(enough_normal_matrices);
}

}  // namespace lens::stats
