#include "merge.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

#include "constants.hpp"
#include "factors.hpp"
#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

using pair_stats::detail::from_bytes;

constexpr std::uint64_t batch_elements = 1 << 20;
constexpr std::uint64_t max_recipe_elements = 1 << 28;

// A tensor, and a way in which it may have been merged.
struct Trial {
  Adapted* adapted;
  Replay replay;
};

// Mergers that keep no F32 copy round the adapter to the model's dtype. On a GPU, convolutions run in TF32.
double least_precision(const Adapted& adapted) {
  const Entry& entry = *adapted.entry;
  return std::max({Replay{}.precision, adapted.precision, pair_stats::rounding_error(entry.other->dtype).relative,
                   entry.base->shape.size() > 2 ? 0x1p-11 : 0});
}

// A guess only words a failure, so it may be looser.
double precision_of_guesses(const Adapted& adapted) { return std::max(least_precision(adapted), 1e-4); }

// Checks tensors whose updates are in memory together. Each step reads again those that are still unexplained.
class Batch {
 public:
  Batch(const alignment::Inputs& inputs, Outcome& outcome, std::span<Adapted> tensors)
      : inputs_(inputs), outcome_(outcome) {
    for (Adapted& adapted : tensors) open_.push_back(&adapted);
  }

  void check() {
    check_as_declared();
    explain(Cause::no_magnitudes, [](const Adapted& one) {
      return one.update.channels != Channels::none ? std::optional(Replay{.keeps_magnitudes = false}) : std::nullopt;
    });
    fit_scales();
    // Last, since it allows the most.
    for_each_match(trials([](const Adapted& one) {
                     const double precision = least_precision(one);
                     return precision > Replay{}.precision ? std::optional(Replay{.precision = precision})
                                                           : std::nullopt;
                   }),
                   [&](const Trial& trial, const Replayed& replayed) { accept(*trial.adapted->entry, replayed); });
    explain(Cause::update_transposed, [](const Adapted& one) {
      const Replay transposed{.precision = precision_of_guesses(one), .is_transposed = true};
      return one.update.rows == one.update.columns && one.update.experts == 1 ? std::optional(transposed)
                                                                              : std::nullopt;
    });
    for (const Adapted* adapted : open_) explain_by_fit(*adapted);
  }

 private:
  template <class Choose>
  [[nodiscard]] std::vector<Trial> trials(Choose choose) const {
    std::vector<Trial> chosen;
    for (Adapted* adapted : open_) {
      if (const std::optional<Replay> replay = choose(*adapted)) chosen.push_back({adapted, *replay});
    }
    return chosen;
  }

  // Nothing where the argument is empty, or the tensors could not be read.
  template <class Ask>
  std::vector<std::optional<std::string_view>> ask(const std::vector<Trial>& all, Ask argument_of) {
    std::vector<Pair> pairs;
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Entry& entry = *all[i].adapted->entry;
      std::string argument = argument_of(i);
      if (argument.empty()) continue;
      pairs.push_back({entry.name(), entry.base->index, entry.other->index, std::move(argument)});
      positions.push_back(i);
    }
    std::vector<std::optional<std::string_view>> answers(all.size());
    if (pairs.empty()) return answers;
    const Comparison comparison = inputs_.session.compare(inputs_.base, inputs_.other, Replayer::id, pairs);
    outcome_.reread_count += pairs.size();
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (comparison.was_compared(i)) answers[positions[i]] = comparison.detail(i);
    }
    return answers;
  }

  std::vector<std::optional<std::string_view>> replay(const std::vector<Trial>& all) {
    const auto has_norms = [&](std::size_t i) {
      return all[i].adapted->update.channels != Channels::none && all[i].replay.keeps_magnitudes;
    };
    const auto norms = ask(all, [&](std::size_t i) {
      return has_norms(i) ? Replayer::ask_norms(all[i].adapted->update, all[i].replay) : "";
    });
    return ask(all, [&](std::size_t i) {
      return has_norms(i) && !norms[i]
                 ? ""
                 : Replayer::ask_check(all[i].adapted->update, all[i].replay, norms[i].value_or(""));
    });
  }

  template <class Action>
  void for_each_match(const std::vector<Trial>& all, Action action) {
    const auto answers = replay(all);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto replayed = answers[i] ? std::optional(from_bytes<Replayed>(*answers[i])) : std::nullopt;
      if (!replayed || replayed->result.mismatch_count > 0) continue;
      action(all[i], *replayed);
      std::erase(open_, all[i].adapted);
    }
  }

  template <class Choose>
  void explain(Cause cause, Choose choose) {
    for_each_match(trials(choose),
                   [cause](const Trial& trial, const Replayed&) { trial.adapted->entry->explanation = {cause}; });
  }

  static void accept(Entry& entry, const Replayed& replayed) {
    entry.status = Status::close;
    entry.result = replayed.result;
    entry.update->kept_change = replayed.kept_change;
  }

  void check_as_declared() {
    const std::vector<Trial> all = trials([](const Adapted&) { return Replay{}; });
    const auto answers = replay(all);
    open_.clear();
    for (std::size_t i = 0; i < all.size(); ++i) {
      Entry& entry = *all[i].adapted->entry;
      const bool is_the_base = entry.result->changed_count == 0 || entry.has_cause(Cause::cast);
      entry.forget_values();
      if (!answers[i]) continue;
      const auto replayed = from_bytes<Replayed>(*answers[i]);
      entry.update = {.scale = all[i].adapted->scale,
                      .change_squares = replayed.change_squares,
                      .is_empty = is_empty(all[i].adapted->update, replayed)};
      entry.status = Status::changed;
      entry.result = replayed.result;
      if (replayed.result.mismatch_count == 0) {
        accept(entry, replayed);
        // The errors of a cast may lean towards the update by chance.
        if (is_the_base) entry.update->kept_change = 0;
      } else if (is_the_base) {
        entry.explanation = {Cause::not_merged};
      } else {
        open_.push_back(all[i].adapted);
      }
    }
  }

  // DoRA's magnitudes start as the norms of the base, in F32.
  static bool is_empty(const Update& update, const Replayed& replayed) {
    const auto is_zero = [](float value) { return value == 0; };
    return (std::ranges::all_of(update.left, is_zero) || std::ranges::all_of(update.right, is_zero)) &&
           update.new_rows.empty() && replayed.change_squares <= 1e-10 * replayed.result.sums.base_squares;
  }

  void fit_scales() {
    std::vector<Trial> all = trials([](const Adapted&) { return Replay{}; });
    const auto answers =
        ask(all, [&](std::size_t i) { return Replayer::ask_factor(all[i].adapted->update, Replay{}); });
    std::vector<Trial> scaled;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Adapted& adapted = *all[i].adapted;
      const double factor = answers[i] ? from_bytes<double>(*answers[i]) : NAN;
      fitted_[&adapted] = factor;
      if (!std::isfinite(factor)) continue;
      // A second merge of DoRA scales each channel's update a little differently.
      const bool is_dora = adapted.update.channels != Channels::none;
      const double precision = precision_of_guesses(adapted);
      const double width = 2 * precision * std::abs(factor) + 1e-6;
      if (std::abs(factor - 1) <= width) continue;
      const bool is_twice = is_dora && std::abs(factor - 2) < 0.1;
      const Interval near{factor - width, factor + width};
      const double simple = is_twice ? 2 : near.holds(0) ? 0 : near.roundest();
      scaled.push_back(
          {all[i].adapted, {.factor = simple, .precision = is_twice ? 0.05 : precision, .rounds_twice = true}});
    }
    for_each_match(scaled, [](const Trial& trial, const Replayed&) {
      const double factor = trial.replay.factor;
      const double scale = factor * trial.adapted->scale, width = trial.replay.precision * std::abs(scale);
      trial.adapted->entry->explanation = {.cause = factor == 0   ? Cause::not_merged
                                                    : factor == 2 ? Cause::merged_twice
                                                                  : Cause::other_scale,
                                           .constant = Interval{scale - width, scale + width}.roundest()};
    });
  }

  // No replay fits. Where much differs, the share of the update that is there still says something.
  void explain_by_fit(const Adapted& adapted) {
    Entry& entry = *adapted.entry;
    if (entry.result->mismatch_count < entry.result->element_count / 4) return;
    const double factor = fitted_.at(&adapted);
    if (std::abs(factor) < 0.3) entry.explanation = {Cause::other_adapter};
    if (std::abs(factor - 1) < 0.3)
      entry.explanation = {.cause = Cause::other_base, .text = "the update is there, on other values"};
  }

  const alignment::Inputs& inputs_;
  Outcome& outcome_;
  std::vector<Adapted*> open_;
  std::map<const Adapted*, double> fitted_;
};

// Reads each of these once, for its checksum and for NaN. Returns those that are sound.
std::set<std::uint64_t> sound_factors(const Session& session, const Input& adapter, const MergePlan& plan) {
  std::set<std::uint64_t> sound;
  for (const auto& [position, recipe] : plan.recipes) {
    for (const auto& [tensor, count] : recipe.sizes) sound.insert(tensor);
  }
  std::vector<Pair> pairs;
  for (const std::uint64_t tensor : sound)
    pairs.push_back({std::string(adapter.member(tensor).name()), tensor, unknown});
  const Comparison comparison = session.compare(adapter, adapter, pair_stats::analyzer_id, pairs);
  Finding finding{
      .rule = rule_id::non_finite, .message = "NaN or infinity in the adapter, " + adapter.name(), .key = "adapter"};
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const auto result = pair_stats::result_of(comparison, i);
    if (result && result->sums.count == result->element_count) continue;
    if (result) finding.tensors.push_back(pairs[i].name);
    sound.erase(pairs[i].base);
  }
  if (!finding.tensors.empty()) adapter.add(finding);
  return sound;
}

// A saved tensor that did not arrive leaves the base's own in its place.
void find_unreplaced(const alignment::Inputs& inputs, const MergePlan& plan, Outcome& outcome) {
  std::vector<Entry*> suspects;
  std::vector<Pair> pairs;
  for (const auto& [position, own] : plan.replaced) {
    Entry& entry = outcome.entries[position];
    if (!entry.is_unexplained(Status::changed) || own.is_lost || own.shape != entry.other->shape) continue;
    suspects.push_back(&entry);
    pairs.push_back({entry.name(), own.index, entry.other->index});
  }
  if (pairs.empty()) return;
  const Comparison comparison = inputs.compare(pairs);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const auto result = pair_stats::result_of(comparison, i);
    if (result && (result->changed_count == 0 || result->is_cast)) suspects[i]->explanation = {Cause::not_merged};
  }
}

}  // namespace

void check_merge(const alignment::Inputs& inputs, const Input& adapter, const std::string& adapter_address,
                 const MergePlan& plan, Outcome& outcome) {
  const std::set<std::uint64_t> sound = sound_factors(inputs.session, adapter, plan);
  // An adapter may bring its own copy of a tensor that it has a pair for.
  for (const bool is_replaced : {false, true}) {
    std::vector<Adapted> batch;
    std::uint64_t elements = 0;
    const auto flush = [&] {
      if (!batch.empty()) load_updates(inputs.session, adapter_address, batch);
      Batch({inputs.session, is_replaced ? adapter : inputs.base, inputs.other}, outcome, batch).check();
      batch.clear();
      elements = 0;
    };
    for (const auto& [position, recipe] : plan.recipes) {
      Entry& entry = outcome.entries[position];
      if (entry.is_replaced != is_replaced || !entry.result) continue;
      if (!std::ranges::all_of(recipe.sizes, [&](const auto& size) { return sound.contains(size.first); })) {
        entry.forget_values();
        continue;
      }
      std::uint64_t own = 0;
      for (const auto& [tensor, count] : recipe.sizes) own += count;
      if (own > max_recipe_elements) {
        throw unsupported(fmt::format("the adapter has {} values for {}, and lens holds at most {} for one tensor.",
                                      with_commas(own), entry.name(), with_commas(max_recipe_elements)));
      }
      batch.push_back({&entry, &recipe});
      // Single experts share their pair.
      const bool is_share = !recipe.terms.empty() && !recipe.terms.front().is_stack;
      elements += is_share ? own / recipe.terms.front().expert_count : own;
      if (elements >= batch_elements) flush();
    }
    flush();
  }
  find_unreplaced(inputs, plan, outcome);
}

void explain_by_the_rest(const alignment::Inputs& inputs, Outcome& outcome) {
  const Group untouched =
      outcome.where([](const Entry& e) { return e.result && e.is_plain() && e.base->shape.size() > 1; });
  std::vector<Pair> changed;
  std::size_t all_different = 0;
  for (const Entry* entry : untouched) {
    if (!entry->is_unexplained(Status::changed)) continue;
    changed.push_back({entry->name(), entry->base->index, entry->other->index,
                       pair_stats::encode(pair_stats::Request{.wants_rounding = true})});
    all_different += entry->result->mismatch_count >= entry->result->element_count / 4 ? 1 : 0;
  }
  // One damaged tensor says nothing of the others.
  if (changed.empty() || changed.size() < std::min<std::size_t>(2, untouched.size())) return;
  const Comparison comparison = inputs.compare(changed);
  outcome.reread_count += changed.size();
  bool is_rounded = true;
  for (std::size_t i = 0; i < changed.size(); ++i) {
    const auto result = pair_stats::result_of(comparison, i);
    is_rounded &= result && result->is_within_half_step;
  }
  if (!is_rounded && 2 * all_different < untouched.size()) return;
  for (Entry& entry : outcome.entries) {
    const bool is_open = entry.is_unexplained(Status::changed) || entry.has_cause(Cause::other_adapter) ||
                         (entry.update && entry.has_cause(Cause::other_base));
    if (!is_open || entry.is_replaced) continue;
    constexpr double most_rounding = 0x1p-8;
    if (!is_rounded) {
      entry.explanation = {.cause = Cause::other_base,
                           .text = entry.update ? "it is not the base's plus the update"
                                                : "it differs, and the adapter has nothing for it"};
    } else if (entry.result->sums.rel_l2() <= most_rounding) {
      entry.explanation = {Cause::rounded};
    }
  }
}

}  // namespace lens::diff
