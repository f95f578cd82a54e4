#include "moves.hpp"

#include <fmt/core.h>

#include <lens/vocabulary/tags.hpp>

#include "lib/pair_stats/float_format.hpp"
#include "lib/saves/names.hpp"
#include "lib/saves/progress.hpp"

namespace lens::drift {
namespace {

double precision_of(const Member& tensor) {
  if (!tensor.scheme().empty() || traits(tensor.dtype()).bytes == 1) return 0x1p-3;
  return 2 * pair_stats::rounding_error(tensor.dtype()).relative;
}

// A command sees no values, but a mismatch shows both.
void read_losses(const Session& session, Run& run, const Open& base, const Open& other, Pair pair) {
  pair.argument = pair_stats::encode(pair_stats::Request{.atol = 0, .rtol = 0});
  const Comparison losses = session.compare(base.input, other.input, pair_stats::analyzer_id, {pair});
  const auto result = pair_stats::result_of(losses, 0);
  if (!result || result->first.index == unknown) return;
  const auto note = [&](const Open& open, const pair_stats::Value& value) {
    std::optional<double>& loss = run.steps[open.step].loss;
    if (!loss) loss = std::isfinite(value.real) ? static_cast<double>(value.real) : INFINITY;
  };
  note(base, result->first.base);
  note(other, result->first.other);
}

std::size_t add_track(Run& run, const Member& tensor) {
  run.tracks.push_back({std::string(tensor.name()), std::string(tensor.bucket()), std::string(tensor.component()),
                        std::string(tensor.role()), tensor.rank() > 1});
  return run.tracks.size() - 1;
}

}  // namespace

Step step_of(const Input& input, std::string_view name) {
  const Facts metadata = input.facts();
  const std::optional<double> loss = logged_loss(metadata);
  return {.target = input.name(), .logged_step = logged_step(metadata), .loss = loss ? loss : loss_in(name)};
}

bool is_whole(const Input& input) {
  const std::vector<Member> weights = input.weights();
  const auto is_missed = [](const Member& weight) {
    return weight.is_lost() && weight.is_selected() && weight.bucket() != bucket::optimizer && !weight.is_side();
  };
  return !weights.empty() && std::ranges::none_of(weights, is_missed);
}

Error not_one_model(const Input& base, const Input& other) {
  return unsupported(
      fmt::format("{} and {} are not one model: few or no selected weights have the same name and shape. "
                  "`lens diff` shows how they differ",
                  base.name(), other.name()));
}

bool lacks_weights(const Session& session, const Input& base, const Input& next, const Pairing& pairing,
                   bool is_base_first) {
  const std::vector<Finding> findings = findings_of(pairing, base, is_base_first);
  if (findings.empty()) return false;
  const std::size_t before = next.error_count();
  const Comparison names = session.compare(base, next, pair_stats::analyzer_id, {});
  for (const Finding& finding : findings) names.add(finding);
  names.judge();
  return next.error_count() > before;
}

Path compare(const Session& session, Run& run, Open& base, Open& other, const Pairing& pairing) {
  Path path{{base.step, other.step}};
  Interval& interval = path.interval;
  interval.unmatched_count = pairing.unmatched_count();
  interval.is_filtered = pairing.is_filtered;
  std::uint32_t flags = LENS_COMPARE_FOR_RULES | LENS_COMPARE_ANALYZE_OTHER;
  if (!base.is_analyzed) flags |= LENS_COMPARE_ANALYZE_BASE;
  interval.comparison = session.compare(base.input, other.input, pair_stats::analyzer_id, pairing.pairs, flags);
  base.is_analyzed = other.is_analyzed = true;

  for (std::size_t i = 0; i < pairing.pairs.size(); ++i) {
    const Pair& pair = pairing.pairs[i];
    const Member tensor = other.input.member(pair.other);
    if (!base.track_of.contains(pair.base)) base.track_of[pair.base] = add_track(run, tensor);
    const std::size_t track = other.track_of[pair.other] = base.track_of[pair.base];
    const auto result = pair_stats::result_of(*interval.comparison, i);
    if (!result) continue;
    interval.moves.push_back({track, i, pair.name, result->sums, static_cast<double>(result->max_abs_diff),
                              result->element_count, result->changed_count, precision_of(tensor)});
    interval.total += result->sums;
    interval.components[run.tracks[track].component] += result->sums;
    // Infinities that stay as they are belong to a mask or a bound.
    if (result->sums.count == result->element_count) continue;
    path.has_bad_end = path.has_bad_end || result->other.nan_count > 0;
    path.has_bad_start = path.has_bad_start || result->base.nan_count > 0 || result->changed_count > result->sums.count;
  }
  if (pairing.loss) read_losses(session, run, base, other, *pairing.loss);
  return path;
}

}  // namespace lens::drift
