#include "steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>

#include "layouts.hpp"
#include "merge.hpp"

namespace lens::diff {
namespace {

std::optional<Operand> operand_of(const alignment::MappedSide& side, std::uint64_t index, const std::string& name) {
  if (index == unknown) return std::nullopt;
  return Operand::of(side.input.member(index), side.input.member(side.stored(index)), name);
}

std::vector<Entry> line_up(const Inputs& inputs, const Settings& settings) {
  alignment::MappedSide base(inputs.base);
  alignment::MappedSide other(inputs.other);
  const std::vector<alignment::Match> matches = settings.mapping.align(base, other, &inputs.session);
  settings.report_dead_globs(inputs.session, base);

  // A file that could not be listed has a finding of its own, and nobody knows which tensors it lacks.
  const bool are_both_listed = !base.items.empty() && !other.items.empty();
  std::vector<Entry> entries;
  for (const alignment::Match& match : matches) {
    Entry& entry = entries.emplace_back();
    entry.base = operand_of(base, match.base, match.name);
    entry.other = operand_of(other, match.other, match.other_name);
    const Member tensor = alignment::classified(base, other, match);
    entry.bucket = tensor.bucket();
    entry.component = tensor.component();
    entry.layer = tensor.layer();
    entry.may_be_infinite = tensor.has_tag(tag::mask) || tensor.has_tag(tag::sentinel);
    entry.may_be_nan = tensor.has_tag(tag::missing_values) || tensor.has_tag(tag::logged);
    entry.tolerance = settings.tolerance_of(inputs.session, match.name);
    entry.obstacle = match.obstacle;
    if (are_both_listed && entry.obstacle.empty()) entry.status = entry.status_by_headers();
  }
  return entries;
}

void record(Entry& entry, const pair_stats::Result& result) {
  entry.result = result;
  entry.base->nan_count = result.base.nan_count;
  entry.other->nan_count = result.other.nan_count;
  // A quantized tensor is read as its decoded values, whose bits are not the stored ones.
  if (result.is_identical && !entry.changes_dtype()) {
    entry.status = Status::identical;
    return;
  }
  entry.status = entry.tolerates(result) ? Status::close : Status::changed;
  if (result.is_cast) entry.explanation = {.cause = Cause::cast, .overflows = has_lone_infinity(result)};
}

Comparison read_pairs(const Inputs& inputs, std::vector<Entry>& entries, bool are_replaced = false) {
  std::vector<Entry*> paired;
  std::vector<Pair> pairs;
  for (Entry& entry : entries) {
    if (!entry.has_both() || entry.status == Status::reshaped || entry.is_replaced != are_replaced) continue;
    if (!entry.obstacle.empty()) continue;
    pair_stats::Request request = entry.tolerance.request();
    request.wants_hints = true;
    paired.push_back(&entry);
    pairs.push_back({entry.name(), entry.base->index, entry.other->index, pair_stats::encode(request)});
  }
  const Comparison comparison = inputs.compare(pairs, LENS_COMPARE_FOR_RULES);
  for (std::size_t i = 0; i < paired.size(); ++i) {
    if (const auto result = pair_stats::result_of(comparison, i)) record(*paired[i], *result);
  }
  return comparison;
}

// What could be a transposition is read when that is verified.
bool stands_alone(const Entry& entry) {
  if (!entry.is_plain()) return false;
  if (entry.status == Status::reshaped) return transpositions(entry.base->shape, entry.other->shape).empty();
  return (entry.differs() || !entry.obstacle.empty()) && !entry.result;
}

// For NaN and for equal content. No rule sees these pairs, in which a tensor would seem to equal its counterpart.
void read_singles(const Inputs& inputs, std::vector<Entry>& entries) {
  std::vector<Operand*> singles;
  std::vector<Pair> pairs;
  const std::string request = pair_stats::encode(pair_stats::Request{.wants_hash = true});
  for (Entry& entry : entries) {
    if (!stands_alone(entry)) continue;
    if (entry.base && !entry.base->is_lost) {
      singles.push_back(&*entry.base);
      pairs.push_back({entry.name(), entry.base->index, unknown, request});
    }
    if (entry.other && !entry.other->is_lost) {
      singles.push_back(&*entry.other);
      pairs.push_back({entry.name(), unknown, entry.other->index, request});
    }
  }
  if (pairs.empty()) return;
  const Comparison comparison = inputs.compare(pairs);
  for (std::size_t i = 0; i < singles.size(); ++i) {
    const auto result = pair_stats::result_of(comparison, i);
    if (!result) continue;
    singles[i]->alone = std::make_shared<pair_stats::Result>(*result);
    singles[i]->nan_count = result->base.nan_count;
  }
}

// Returns the comparison with the base as it is, which is the one that rules see.
Comparison read_merge(const Inputs& inputs, const Input& adapter, const Settings& settings, Outcome& outcome) {
  outcome.merge = {adapter.name()};
  outcome.allowed.insert(Cause::cast);
  // Its own findings say why.
  if (adapter.error_count() > 0 || inputs.base.tensor_count() == 0 || inputs.other.tensor_count() == 0) {
    for (Entry& entry : outcome.entries) entry.forget_values();
    return inputs.compare({});
  }
  const MergePlan plan = plan_merge(inputs, adapter, settings, outcome);
  const Comparison comparison = read_pairs(inputs, outcome.entries);
  if (std::ranges::any_of(outcome.entries, &Entry::is_replaced))
    read_pairs({inputs.session, adapter, inputs.other}, outcome.entries, true).judge();
  if (!outcome.is_headers_only) check_merge(inputs, adapter, *settings.adapter, plan, outcome);
  for (const auto& [position, why] : plan.misfits) {
    outcome.entries[position].status = Status::changed;
    outcome.entries[position].explanation = {.cause = Cause::other_base, .text = why};
  }
  for (Entry& entry : outcome.entries) {
    if (entry.has_cause(Cause::cast)) {
      entry.status = Status::close;
      entry.result->mismatch_count = entry.other->nan_count;
    }
    // The adapter's own file beside the model says nothing of the model's weights.
    if (entry.status == Status::added && entry.bucket == bucket::adapter &&
        inputs.other.member(entry.other->index).prefix().empty())
      entry.explanation = {Cause::not_merged};
  }
  return comparison;
}

}  // namespace

Outcome compare(const Session& session, const Settings& settings) {
  const Inputs inputs = Inputs::open(session, "diff compares exactly two checkpoints: lens diff BASE OTHER");
  Outcome outcome;
  outcome.base_name = inputs.base.name();
  outcome.other_name = inputs.other.name();
  outcome.tolerance = settings.tolerance;
  outcome.has_own_tolerances = !settings.tolerances.empty();
  outcome.allowed = settings.allowed;
  outcome.is_headers_only = session.flags().flag("headers-only");
  outcome.entries = line_up(inputs, settings);
  outcome.configs = compare_configs(inputs, settings.keys);

  const auto adapter = settings.adapter ? std::optional(session.open(*settings.adapter)) : std::nullopt;
  const Comparison comparison =
      adapter ? read_merge(inputs, *adapter, settings, outcome) : read_pairs(inputs, outcome.entries);
  if (!outcome.is_headers_only) {
    read_singles(inputs, outcome.entries);
    join_renamed(outcome.entries);
    explain(inputs, outcome);
    if (outcome.merge) explain_by_the_rest(inputs, outcome);
  }
  for (const Finding& finding : findings_of(outcome)) comparison.add(finding);
  comparison.judge();
  if (adapter && !outcome.is_headers_only && total_of(outcome.entries).count(Status::not_compared) > 0) {
    // The finding that says why may be one that the config ignores.
    adapter->conclude();
    if (adapter->error_count() == 0) inputs.prevent_pass("some tensors of the merge could not be checked.");
  }
  const auto is_unjudged = [](const Entry& entry) { return !(entry.base && entry.other) && !entry.differs(); };
  if (const Group blocked = outcome.where([](const Entry& e) { return !e.obstacle.empty(); }); !blocked.empty()) {
    if (!outcome.is_headers_only)
      inputs.prevent_pass(
          fmt::format("{} could not be compared, such as {}: {}. Compare the outputs with `lens logits`, or leave them "
                      "out with --exclude.",
                      counted(blocked.size(), "tensor"), blocked.front()->name(), blocked.front()->obstacle));
  } else if (std::ranges::all_of(outcome.entries, is_unjudged)) {
    const std::string& empty = inputs.base.tensor_count() == 0 ? outcome.base_name : outcome.other_name;
    inputs.prevent_pass(empty + " has no tensors, so nothing was compared.");
  }
  return outcome;
}

}  // namespace lens::diff
