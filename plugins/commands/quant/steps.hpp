// The steps from two checkpoints to findings, in their order.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/session.hpp>

#include "entry.hpp"
#include "lib/alignment/inputs.hpp"
#include "lib/alignment/mapping.hpp"

namespace lens::quant {

using alignment::Inputs;

// Sorts the tensors into classes, from the headers alone.
std::vector<Entry> sort_tensors(const alignment::MappedSide& base, const alignment::MappedSide& other,
                                const std::vector<alignment::Match>& matches);

Status status_of(const Operand& base, const Operand& other);
Fit fit_of(const Operand& base, const Operand& other);

struct Measurement {
  Comparison comparison;      // not judged yet
  std::vector<Entry*> pairs;  // in its order
};

// Compares the decoded values. Fills in the `result` of the entries that can be read, and `tied_to`.
Measurement measure(const Inputs& inputs, Outcome& outcome);

// What the rules get to know about each pair, beyond the metrics of the analyzer.
std::vector<MetricSpec> metric_specs();
void set_metrics(const Outcome& outcome, const Measurement& measurement);

// Reports what needs no threshold, and runs the rules.
void judge(const Inputs& inputs, const Outcome& outcome, const Measurement& measurement);

}  // namespace lens::quant
