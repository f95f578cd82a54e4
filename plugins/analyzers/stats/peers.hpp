// A metric's values among the tensors of one role or bucket. They are the peers that `role_median(std)` and
// `bucket_median(std)` cover in a rule: those for which the metric is defined, and tied ones once.
// But those that have vanished are left out here, so that the live ones are not blamed. Fixed filters are left out of
// a bucket, since they say nothing of the scale that a model learns.
#pragma once

#include <array>
#include <lens/sdk/analyzer.hpp>
#include <mutex>

namespace lens::stats {

// Sorted values, with at most one of them left out. The statistics of an empty sample are NaN.
struct Sample {
  std::span<const double> sorted = {};
  double left_out = NAN;  // one of them, if any

  [[nodiscard]] std::size_t size() const { return sorted.size() - (std::isnan(left_out) ? 0 : 1); }
  // Interpolated linearly, as NumPy does by default.
  [[nodiscard]] double quantile(double share) const;
  [[nodiscard]] double min() const { return quantile(0); }
  [[nodiscard]] double median() const { return quantile(0.5); }
  [[nodiscard]] double max() const { return quantile(1); }
};

// These two reorder the values, of which there must be one.
double median(std::span<double> values);
// As `Sample::quantile`.
double select_quantile(std::span<double> values, double share);

inline bool has_vanished(const Checkpoint& checkpoint, const Tensor& tensor) {
  return checkpoint.metric(tensor, "vanished_factor").has_value();
}

// Safe on any thread.
class Peers {
 public:
  // The metrics by which peers are compared. Each is sorted once, on first use.
  enum Metric : std::size_t { variance, rms, deviation, sparsity };

  explicit Peers(const Checkpoint& checkpoint);

  // Sorts what every tensor will ask for, so that no thread has to wait for that.
  void prepare_roles();
  Sample others_of_role(const Tensor& tensor, Metric metric);
  Sample of_bucket(const Tensor& tensor, Metric metric);

  // Roles are numbered from 0.
  [[nodiscard]] std::size_t role_count() const { return roles_.count; }
  [[nodiscard]] std::size_t role_of(const Tensor& tensor) const { return roles_.of_tensors[tensor.index()]; }

  // The tensor itself, unless it is tied to another.
  [[nodiscard]] const Tensor& original_of(const Tensor& tensor) const {
    return tensor.is_alias() ? checkpoint_.tensors()[checkpoint_.member(tensor.index()).alias_of()] : tensor;
  }

 private:
  static constexpr std::array<std::string_view, 4> metric_names{"variance", "rms", "std", "sparsity"};

  // The tensors by role, or by bucket.
  struct Groups {
    void number(const Checkpoint& checkpoint, std::string_view (Tensor::*name_of)() const);

    std::size_t count = 0;
    std::vector<std::uint32_t> of_tensors;
    std::array<std::once_flag, metric_names.size()> sortings;
    std::array<std::vector<std::vector<double>>, metric_names.size()> sorted;
  };

  const std::vector<std::vector<double>>& sorted(Groups& groups, Metric metric);

  const Checkpoint& checkpoint_;
  Groups roles_;
  Groups buckets_;
};

}  // namespace lens::stats
