#include "entry.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

namespace lens::diff {

Operand Operand::of(const Member& tensor, const Member& stored, const std::string& name) {
  const std::uint64_t index = tensor.index();
  return {.index = index,
          .name = name,
          .stored_name = std::string(stored.name()),
          .dtype_name = std::string(stored.dtype_name()),
          .dtype = tensor.dtype(),
          .shape = alignment::shape_of(tensor),
          .tie = index == stored.index() ? std::min(tensor.alias_of(), index) : index,
          .is_lost = stored.is_lost()};
}

Status Entry::status_by_headers() const {
  if (!base) return Status::added;
  if (!other) return Status::removed;
  return has_both() && base->shape != other->shape ? Status::reshaped : Status::not_compared;
}

void Entry::forget_values() {
  status = Status::not_compared;
  result.reset();
  explanation.reset();
}

std::optional<double> kept_share(const Group& group) {
  double kept = 0, all = 0;
  for (const Entry* entry : group) {
    if (!entry->update || entry->update->is_empty || entry->status != Status::close) continue;
    kept += entry->update->kept_change;
    all += entry->update->change_squares;
  }
  return all > 0 ? std::optional(std::clamp(kept / all, 0.0, 1.0)) : std::nullopt;
}

void Total::add(const Entry& entry) {
  ++tensor_count;
  ++counts.at(static_cast<std::size_t>(entry.status));
  if (!entry.result) return;
  sums += entry.result->sums;
  mismatch_count += entry.result->mismatch_count;
  max_abs_diff = std::max(max_abs_diff, diff::max_abs_diff(*entry.result));
}

Total total_of(const std::vector<Entry>& entries) {
  Total total;
  for (const Entry& entry : entries) total.add(entry);
  return total;
}

std::optional<double> max_abs_diff(const pair_stats::Result& result) {
  return result.sums.count > 0 ? std::optional(static_cast<double>(result.max_abs_diff)) : std::nullopt;
}

bool has_lone_infinity(const pair_stats::Result& result) {
  return std::isinf(result.worst.base.real) != std::isinf(result.worst.other.real);
}

namespace {

std::string describe_cause(const Entry& entry) {
  const Explanation& found = *entry.explanation;
  switch (found.cause) {
    case Cause::cast: return fmt::format("cast from {} to {}", entry.base->dtype_name, entry.other->dtype_name);
    case Cause::transposed:
      return found.axes.size() == 2 ? "other = base.T" : "other = base.permute(" + bracketed(found.axes) + ")";
    case Cause::rotary_order:
      return fmt::format("{}, in heads of {} on the {} axis",
                         found.rotary.to_halves ? "pairs became halves" : "halves became pairs", found.rotary.head_size,
                         found.rotary.is_last_axis ? "last" : "first");
    case Cause::offset:
      return fmt::format("other = base {} {}", found.constant < 0 ? '-' : '+', std::abs(found.constant));
    case Cause::scaled: return fmt::format("other = base * {}", found.constant);
    case Cause::swapped:
      return found.source.empty() ? "its values are in " + entry.other->name : "it holds the values of " + found.source;
    case Cause::rounded: return "it has the precision of a 16-bit dtype that it passed through";
    case Cause::not_merged:
      if (!entry.other) return "the adapter saved it, and the merged model lacks it";
      return entry.base ? "it is the base's" : "it is the adapter's, and was not unloaded";
    case Cause::merged_twice: return "it has the update twice";
    case Cause::other_scale:
      return fmt::format("merged with scale {}, where the adapter has {:.6g}", found.constant, entry.update->scale);
    case Cause::no_magnitudes: return "it has the update, but not the magnitudes";
    case Cause::update_transposed: return "it has the update transposed";
    case Cause::other_adapter: return "it has another update";
    case Cause::permuted:
    case Cause::other_base: return found.text;
    case Cause::renamed: break;
  }
  return "renamed to " + entry.other->name;
}

}  // namespace

std::string describe_explanation(const Entry& entry) {
  std::string text = describe_cause(entry);
  if (!entry.has_cause(Cause::cast) && entry.explanation->cause < first_merge_cause && entry.changes_dtype()) {
    text += fmt::format(", and cast from {} to {}", entry.base->dtype_name, entry.other->dtype_name);
  }
  return entry.explanation->is_exact ? text : text + ", within the tolerance";
}

}  // namespace lens::diff
