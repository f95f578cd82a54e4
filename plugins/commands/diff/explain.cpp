#include "explain.hpp"

#include "constants.hpp"
#include "layouts.hpp"
#include "signs.hpp"

namespace lens::diff {
namespace {

struct Suspect {
  Entry* entry;
  std::vector<Explanation> guesses;  // the likeliest first
};

bool needs_explaining(const Entry& entry) { return entry.status == Status::changed && !entry.explanation; }

std::vector<Explanation> guess_orders(const Entry& entry) {
  std::vector<Explanation> guesses;
  if (entry.status == Status::reshaped) {
    for (const Shape& axes : transpositions(entry.base->shape, entry.other->shape))
      guesses.push_back({Cause::transposed, axes});
  } else if (needs_explaining(entry)) {
    const Shape& shape = entry.base->shape;
    const pair_stats::Hints& hints = entry.result->hints;
    if (hints.looks_transposed) guesses.push_back({Cause::transposed, last_two_swapped(shape.size())});
    for (const pair_stats::Rotary& rotary : hints.rotary()) guesses.push_back({Cause::rotary_order, {}, rotary});
    if (shape.size() > 2 && looks_rearranged(entry)) {
      for (const Shape& axes : transpositions(shape, shape)) {
        if (axes != last_two_swapped(shape.size())) guesses.push_back({Cause::transposed, axes});
      }
    }
  }
  return guesses;
}

// A pair that is equal if the guess is right.
Pair undo(const Inputs& inputs, const Entry& entry, const Explanation& guess) {
  Pair pair{entry.name(), entry.base->index, entry.other->index, pair_stats::encode(entry.tolerance.request())};
  if (guess.cause == Cause::transposed) {
    pair.base = inputs.base.add(permuted(whole(pair.base, entry.base->shape), guess.axes));
  } else {
    const auto [base, other] = rotary_views(pair.base, pair.other, entry.base->shape, guess.rotary);
    pair.base = inputs.base.add(base);
    pair.other = inputs.other.add(other);
  }
  return pair;
}

void accept_if_equal(Entry& entry, Explanation guess, const pair_stats::Result& undone) {
  entry.base->nan_count = undone.base.nan_count;
  entry.other->nan_count = undone.other.nan_count;
  // A loose tolerance matches small values in any order, which would prove nothing.
  constexpr double max_rel_l2 = 0.05;
  guess.overflows = has_lone_infinity(undone);
  guess.is_exact = undone.changed_count == 0 || undone.is_cast;
  if (guess.is_exact || (entry.tolerates(undone) && undone.sums.rel_l2().value_or(1) <= max_rel_l2)) {
    entry.explanation = std::move(guess);
  }
}

// Each round tries one guess for every tensor that is still unexplained.
void explain_orders(const Inputs& inputs, Outcome& outcome) {
  std::vector<Suspect> suspects;
  for (Entry& entry : outcome.entries) {
    if (auto guesses = guess_orders(entry); !guesses.empty()) suspects.push_back({&entry, std::move(guesses)});
  }
  for (std::size_t round = 0; !suspects.empty(); ++round) {
    std::vector<Pair> pairs;
    for (const Suspect& suspect : suspects) pairs.push_back(undo(inputs, *suspect.entry, suspect.guesses[round]));
    const Comparison comparison = inputs.session.compare(inputs.base, inputs.other, pair_stats::analyzer_id, pairs);
    outcome.reread_count += pairs.size();

    std::vector<Suspect> remaining;
    for (std::size_t i = 0; i < suspects.size(); ++i) {
      if (!comparison.was_compared(i)) continue;
      Suspect& suspect = suspects[i];
      accept_if_equal(*suspect.entry, suspect.guesses[round], pair_stats::decode_result(comparison.detail(i)));
      if (!suspect.entry->explanation && round + 1 < suspect.guesses.size()) remaining.push_back(std::move(suspect));
    }
    suspects = std::move(remaining);
  }
}

void explain_constants(const Inputs& inputs, Outcome& outcome) {
  std::vector<Entry*> suspects;
  std::vector<Pair> pairs;
  for (Entry& entry : outcome.entries) {
    if (!needs_explaining(entry) || !(looks_offset(entry) || looks_scaled(entry))) continue;
    suspects.push_back(&entry);
    pairs.push_back({entry.name(), entry.base->index, entry.other->index});
  }
  if (pairs.empty()) return;
  const Comparison comparison = inputs.session.compare(inputs.base, inputs.other, ConstantFinder::id, pairs);
  outcome.reread_count += pairs.size();

  for (std::size_t i = 0; i < suspects.size(); ++i) {
    if (!comparison.was_compared(i)) continue;
    Entry& entry = *suspects[i];
    const Constants constants = ConstantFinder::decode(comparison.detail(i));
    if (const auto offset = constants.offset(); offset && looks_offset(entry)) {
      entry.explanation = {.cause = Cause::offset, .constant = *offset};
    } else if (const auto scale = constants.scale(); scale && looks_scaled(entry)) {
      entry.explanation = {.cause = Cause::scaled, .constant = *scale};
    }
  }
}

}  // namespace

void explain(const Inputs& inputs, Outcome& outcome) {
  explain_orders(inputs, outcome);
  explain_constants(inputs, outcome);
}

}  // namespace lens::diff
