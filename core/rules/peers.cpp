#include "rules/peers.hpp"

#include <array>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cmath>
#include <span>

namespace lens::core {
namespace {

using Scope = PeerStatistic::Scope;

constexpr std::array<std::string_view, 3> scope_names{"role", "bucket", "model"};
constexpr std::array<std::string_view, 5> kind_names{"median", "iqr", "min", "max", "count"};

std::string_view group_of(Scope scope, const Tensor& tensor) {
  return scope == Scope::role ? tensor.role : scope == Scope::bucket ? tensor.bucket : std::string_view("model");
}

bool is_member(Scope scope, std::size_t metric, const Tensor& tensor) {
  return !tensor.is_alias() && !std::isnan(tensor.metrics[metric]) && !group_of(scope, tensor).empty() &&
         (scope != Scope::model || tensor.in_global);
}

// Sorted values, with at most one of them left out.
struct Sample {
  std::span<const double> values;
  double left_out;  // one of them, or NaN

  [[nodiscard]] std::size_t size() const { return values.size() - (std::isnan(left_out) ? 0 : 1); }
  [[nodiscard]] double at(std::size_t rank) const { return values[values[rank] >= left_out ? rank + 1 : rank]; }

  // Interpolated linearly, as NumPy does by default.
  [[nodiscard]] double quantile(double share) const {
    const double position = share * static_cast<double>(size() - 1);
    const auto below = static_cast<std::size_t>(position);
    return std::lerp(at(below), at(std::min(below + 1, size() - 1)), position - static_cast<double>(below));
  }
};

}  // namespace

std::vector<std::string> PeerStatistic::names() {
  std::vector<std::string> all;
  for (const std::string_view scope : scope_names) {
    for (const std::string_view kind : kind_names) all.push_back(fmt::format("{}_{}", scope, kind));
  }
  return all;
}

std::optional<PeerStatistic> PeerStatistic::named(std::string_view name) {
  static const std::vector<std::string> all = names();
  const auto position = static_cast<std::size_t>(std::find(all.begin(), all.end(), name) - all.begin());
  if (position == all.size()) return std::nullopt;
  return PeerStatistic{Scope(position / kind_names.size()), Kind(position % kind_names.size())};
}

double Peers::value(PeerStatistic statistic, std::size_t metric, const Tensor& tensor) {
  Groups& all = groups(statistic.scope, metric);
  Sample sample{{}, NAN};
  if (const auto group = all.find(group_of(statistic.scope, tensor)); group != all.end()) {
    auto& [values, is_sorted] = group->second;
    if (statistic.kind != PeerStatistic::Kind::count && !std::exchange(is_sorted, true))
      boost::sort::pdqsort_branchless(values.begin(), values.end());
    sample.values = values;
  }
  const Tensor& own = tensor.is_alias() ? checkpoint_.at(tensor.alias_of) : tensor;
  if (statistic.scope == Scope::role && own.role == tensor.role && is_member(statistic.scope, metric, own))
    sample.left_out = own.metrics[metric];
  if (statistic.kind == PeerStatistic::Kind::count) return static_cast<double>(sample.size());
  if (sample.size() == 0) return NAN;
  switch (statistic.kind) {
    case PeerStatistic::Kind::median: return sample.quantile(0.5);
    case PeerStatistic::Kind::iqr: return sample.quantile(0.75) - sample.quantile(0.25);
    case PeerStatistic::Kind::min: return sample.quantile(0);
    default: return sample.quantile(1);
  }
}

Peers::Groups& Peers::groups(Scope scope, std::size_t metric) {
  const auto [entry, is_new] = cache_.try_emplace({scope, metric});
  if (is_new) {
    for (std::size_t i = 0, count = checkpoint_.member_count(); i < count; ++i) {
      const Tensor& tensor = checkpoint_.at(i);
      if (is_member(scope, metric, tensor))
        entry->second[group_of(scope, tensor)].values.push_back(tensor.metrics[metric]);
    }
  }
  return entry->second;
}

}  // namespace lens::core
