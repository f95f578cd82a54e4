#include "engine/comparison.hpp"

#include <cmath>

namespace lens::core {
namespace {

// The one that was asked for comes first, since only its detail is kept.
std::vector<AnalyzerChoice> choices_for(const AnalyzerOffer& asked, const Config& config, bool for_rules) {
  std::vector<AnalyzerChoice> choices{with_default_options(asked)};
  for (const AnalyzerChoice& listed : config.pair_analyzers) {
    if (listed.offer == &asked) {
      choices.front() = listed;
    } else if (for_rules) {
      choices.push_back(listed);
    }
  }
  return choices;
}

}  // namespace

Comparison::Comparison(Input& base, Input& other, const AnalyzerOffer& analyzer,
                       std::span<const lens_pair* const> pairs, std::uint32_t flags, Run& run)
    : base_(base), other_(other), run_(run) {
  fill_abi();
  (flags & LENS_COMPARE_ANALYZE_BASE) != 0 ? base.use_as_subject() : base.use_as_base();
  other.use_as_subject();
  for (const lens_pair* pair : pairs) add_pair(widened(pair));
  const bool for_rules = (flags & LENS_COMPARE_FOR_RULES) != 0;
  const AnalyzerSet analyzers(choices_for(analyzer, run.config, for_rules));
  if (for_rules) run.judge.expect_pair_metrics(analyzers.tensor_metrics());
  if ((flags & (LENS_COMPARE_ANALYZE_BASE | LENS_COMPARE_ANALYZE_OTHER)) != 0) run.judge.expect_analysis();
  if (!run.headers_only) {
    const ScanSide first = base.begin_pass((flags & LENS_COMPARE_ANALYZE_BASE) != 0);
    const ScanSide second =
        other.begin_pass((flags & LENS_COMPARE_ANALYZE_OTHER) != 0 || (for_rules && run.judge.pairs_need_analysis()));
    scan_pairs(first, second, analyzers, scans_, run.workers());
  }
  gather_metrics(analyzers);
}

void Comparison::add_pair(const lens_pair& pair) {
  const Tensor& seen = pair.base != unknown ? base_.tensor(pair.base) : other_.tensor(pair.other);
  if (pair.other != unknown && other_.tensor(pair.other).shape != seen.shape) {
    throw plugin_error(fmt::format("the two sides of '{}' differ in shape", view(pair.name)));
  }
  base_.require(pair.base);
  other_.require(pair.other);
  std::uint32_t prefix_bytes = 0;
  if (pair.other != unknown) {
    other_.add_other_name(view(pair.name));
    const Tensor& stored = other_.tensor(other_.checkpoint().roots_of(pair.other).front());
    if (view(pair.name).starts_with(std::string_view(stored.name).substr(0, stored.prefix_bytes)))
      prefix_bytes = stored.prefix_bytes;
  }
  scans_.push_back({{pair.base, pair.other}, copied(pair.argument)});
  rows_.tensors.push_back({.name = copied(pair.name),
                           .dtype_name = rows_.intern(seen.dtype_name),
                           .dtype = seen.dtype,
                           .shape = seen.shape,
                           .element_count = seen.element_count,
                           .bucket = rows_.intern(seen.bucket),
                           .component = rows_.intern(seen.component),
                           .role = rows_.intern(seen.role),
                           .tags = rows_.intern(seen.tags),
                           .layer = seen.layer,
                           .prefix_bytes = prefix_bytes,
                           .in_global = seen.in_global});
}

// A row has the other side's own metrics, if it was analyzed, and then the pair's.
void Comparison::gather_metrics(const AnalyzerSet& analyzers) {
  std::vector<std::size_t> positions;
  for (const Metric& metric : analyzers.tensor_metrics())
    positions.push_back(position_of(run_.judge.metrics(), metric.name).value());
  rows_.metrics.reserve(scans_.size(), run_.judge.metrics().size());
  for (std::size_t i = 0; i < scans_.size(); ++i) {
    PairScan& scan = scans_[i];
    Tensor& row = rows_.tensors[i];
    rows_.add_metrics(i);
    if (scan.tensors[1] != no_tensor) rows_.add_metrics(i, other_.tensor(scan.tensors[1]).metrics.values());
    for (std::size_t m = 0; m < scan.results.metrics.size(); ++m)
      rows_.metrics.set(i, positions[m], scan.results.metrics[m]);
    if (scan.was_compared) row.state = TensorState::read;
    // A tensor that stands on both sides equals itself, which is nothing for a rule to judge.
    row.selected = scan.tensors[0] != no_tensor && scan.tensors[1] != no_tensor;
    scan.results.metrics = std::vector<double>();
    std::string().swap(scan.argument);  // assigning would keep its memory
  }
}

void Comparison::set_metric(std::size_t pair, std::string_view name, double value) {
  const std::optional<std::size_t> position = position_of(run_.judge.metrics(), name);
  if (!position) throw plugin_error(fmt::format("the metric '{}' is set but not declared", name));
  if (pair >= scans_.size()) throw plugin_error("a pair's index is out of range");
  rows_.metrics.set(pair, *position, value);
}

void Comparison::judge() {
  if (std::exchange(is_judged_, true)) throw plugin_error("a comparison is judged twice");
  run_.judge.judge_pairs(rows_, other_.checkpoint());
  for (const Finding& finding : rows_.findings) {
    for (const std::string& name : finding.tensors) reported_.emplace(finding.rule, name);
  }
  const auto is_of_base = [&](const Finding& finding) { return finding.file == base_.name(); };
  for (const Finding& finding : rows_.findings) {
    if (is_of_base(finding)) base_.add_verdict(finding);
  }
  std::erase_if(rows_.findings, is_of_base);
  other_.add_verdicts(rows_);
}

void Comparison::fill_abi() {
  abi_ = {sizeof abi_,
          this,
          [](const lens_comparison* self, size_t pair) -> int {
            return pair < from(self).scans_.size() && from(self).scans_[pair].was_compared;
          },
          [](const lens_comparison* self, size_t pair, lens_str name) -> double {
            const std::optional<std::size_t> position = position_of(from(self).run_.judge.metrics(), view(name));
            return position && pair < from(self).scans_.size() ? from(self).rows_.tensors[pair].metrics[*position]
                                                               : NAN;
          },
          [](const lens_comparison* self, size_t pair) {
            return pair < from(self).scans_.size() ? to_c(from(self).scans_[pair].results.detail) : lens_str{};
          },
          guarded([](Comparison& self, size_t pair, lens_str name, double value) {
            self.set_metric(pair, view(name), value);
          }),
          guarded([](Comparison& self, const lens_finding* finding) {
            if (self.is_judged_) throw plugin_error("a finding is added to a comparison that was already judged");
            self.rows_.findings.push_back(Finding::from(finding));
          }),
          guarded([](Comparison& self) { self.judge(); }),
          [](const lens_comparison* self, size_t pair, lens_str rule) -> int {
            const std::vector<Tensor>& rows = from(self).rows_.tensors;
            return pair < rows.size() && from(self).reported_.contains({copied(rule), rows[pair].name});
          }};
}

}  // namespace lens::core
