// A metric's values among the tensors of one role or bucket. They are the peers that `role_median(std)` and
// `bucket_median(std)` cover in a rule: those for which the metric is defined, and tied ones once.
// But those that have vanished are left out here, so that the live ones are not blamed. Fixed filters are left out of
// a bucket, since they say nothing of the scale that a model learns.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <map>
#include <unordered_map>

namespace lens::stats {

// Sorted values, with at most one of them left out. The statistics of an empty sample are NaN.
struct Sample {
  std::span<const double> sorted = {};
  std::size_t left_out = SIZE_MAX;

  [[nodiscard]] std::size_t size() const { return sorted.size() - (left_out < sorted.size() ? 1 : 0); }
  // Interpolated linearly, as NumPy does by default.
  [[nodiscard]] double quantile(double share) const;
  [[nodiscard]] double min() const { return quantile(0); }
  [[nodiscard]] double median() const { return quantile(0.5); }
  [[nodiscard]] double max() const { return quantile(1); }
};

// Sorts the values, of which there must be one.
double median(std::span<double> values);

inline bool has_vanished(const Checkpoint& checkpoint, const Tensor& tensor) {
  return checkpoint.metric(tensor, "vanished_factor").has_value();
}

class Peers {
 public:
  explicit Peers(const Checkpoint& checkpoint) : checkpoint_(checkpoint), members_(checkpoint.members()) {}

  // Each metric is sorted once, on first use. Its name must be a literal.
  Sample others_of_role(const Tensor& tensor, std::string_view metric);
  Sample of_bucket(const Tensor& tensor, std::string_view metric);

  // The tensor itself, unless it is tied to another.
  [[nodiscard]] const Tensor& original_of(const Tensor& tensor) const {
    return tensor.is_alias() ? members_[members_[tensor.index()].alias_of()] : tensor;
  }

 private:
  using Groups = std::unordered_map<std::string_view, std::vector<double>>;
  using GroupsByMetric = std::map<std::string_view, Groups>;
  using GroupOf = std::string_view (Tensor::*)() const;

  Sample group(GroupsByMetric& cache, GroupOf group_of, const Tensor& tensor, std::string_view metric);

  const Checkpoint& checkpoint_;
  std::vector<Member> members_;
  GroupsByMetric roles_;
  GroupsByMetric buckets_;
};

}  // namespace lens::stats
