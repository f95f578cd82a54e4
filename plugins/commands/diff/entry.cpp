#include "entry.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

namespace lens::diff {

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
    case Cause::swapped: return "its values are in " + entry.other->name;
    case Cause::renamed: break;
  }
  return "renamed to " + entry.other->name;
}

}  // namespace

std::string describe_explanation(const Entry& entry) {
  std::string text = describe_cause(entry);
  if (!entry.has_cause(Cause::cast) && entry.changes_dtype()) {
    text += fmt::format(", and cast from {} to {}", entry.base->dtype_name, entry.other->dtype_name);
  }
  return entry.explanation->is_exact ? text : text + ", within the tolerance";
}

}  // namespace lens::diff
