// Statistics of a metric over a tensor's peers, such as role_median(std).
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "model/checkpoint.hpp"

namespace lens::core {

struct PeerStatistic {
  enum class Scope { role, bucket, model };
  enum class Kind { median, iqr, min, max, count };

  Scope scope;
  Kind kind;

  static std::optional<PeerStatistic> named(std::string_view name);
  static std::vector<std::string> names();
};

// Peers are tensors that were read, tied ones once, whose metric is defined. A tensor is not among its own peers by
// role, so that an outlier does not drag along what it is compared with.
class Peers {
 public:
  explicit Peers(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // NaN if there are no peers.
  double value(PeerStatistic statistic, std::size_t metric, const Tensor& tensor);

 private:
  struct Group {
    std::vector<double> values;
    bool is_sorted = false;
  };
  using Groups = std::unordered_map<std::string_view, Group>;

  Groups& groups(PeerStatistic::Scope scope, std::size_t metric);

  const Checkpoint& checkpoint_;
  std::map<std::pair<PeerStatistic::Scope, std::size_t>, Groups> cache_;
};

}  // namespace lens::core
