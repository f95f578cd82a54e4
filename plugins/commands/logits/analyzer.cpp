#include "analyzer.hpp"

#include <limits>

#include "metrics.hpp"

namespace lens::logits {
namespace {

void gather(std::vector<double>& row, const Block& part) {
  const std::uint64_t vocabulary = part.tensor().row_length();
  row.resize(vocabulary);
  std::ranges::copy(part.doubles(), &row[part.first_element() % vocabulary]);
}

}  // namespace

AnalyzerSpec Predictions::spec() {
  AnalyzerSpec spec{analyzer_id, "Compares the softmax of two tensors of logits, position by position"};
  for (const Metric& metric : metrics_of({})) spec.metrics.push_back(metric.spec);
  return spec;
}

void Predictions::update(Tally& tally, const Block& reference, const Block& other) {
  const std::uint64_t vocabulary = reference.tensor().row_length();
  const bool is_listed = reference.tensor().element_count() / vocabulary <= max_listed_positions;
  std::uint64_t index = reference.first_element() / vocabulary;

  if (reference.size() < vocabulary) {
    gather(reference_row_, reference);
    gather(other_row_, other);
    const bool is_whole = (reference.first_element() + reference.size()) % vocabulary == 0;
    if (is_whole) tally.add(comparer_.compare(index, reference_row_, other_row_), is_listed);
    return;
  }

  const std::span<const double> reference_rows = reference.doubles();
  const std::span<const double> other_rows = other.doubles();
  for (std::size_t at = 0; at < reference.size(); at += vocabulary, ++index) {
    tally.add(comparer_.compare(index, reference_rows.subspan(at, vocabulary), other_rows.subspan(at, vocabulary)),
              is_listed);
  }
}

void Predictions::finish(const Tally& tally, const Tensor& /*tensor*/, Metrics& metrics) {
  const Summary summary = tally.summarize();
  for (const Metric& metric : metrics_of(summary)) {
    // An infinite metric would be undefined, and pass a rule's limit.
    if (metric.value) metrics.set(metric.spec.name, std::min(*metric.value, std::numeric_limits<double>::max()));
  }
  metrics.set_detail(summary.to_bytes());
}

}  // namespace lens::logits
