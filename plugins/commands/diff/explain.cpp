#include "steps.hpp"

#include "constants.hpp"
#include "layouts.hpp"
#include "row_order.hpp"

namespace lens::diff {
namespace {

using pair_stats::Sums;
using pair_stats::Wide;

Wide square(Wide value) { return value * value; }

// Whether a constant that accounts for `explained` of the squared difference leaves no more than rounding would.
bool leaves_only_rounding(const Entry& entry, Wide explained) {
  const Operand& base = *entry.base;
  const Operand& other = *entry.other;
  if (traits(base.dtype).kind == Kind::complex || traits(other.dtype).kind == Kind::complex) return false;
  const Sums& sums = entry.result->sums;
  const Rounding rounding(base.dtype, other.dtype);
  const Wide noise = 2 * square(rounding.relative) * (sums.base_squares + sums.other_squares) +
                     4 * square(rounding.absolute) * static_cast<Wide>(sums.count);
  constexpr Wide slack_of_sums = 1e-3;
  const Wide left = sums.difference_squares - explained;
  return sums.count > 1 && left < explained && left <= noise + slack_of_sums * explained;
}

// What the sums of the first pass say about a changed tensor. They only choose what is worth a second reading.
bool looks_offset(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  return sums.count > 0 && leaves_only_rounding(entry, square(sums.difference) / static_cast<Wide>(sums.count));
}

bool looks_scaled(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  // Any tensor that is much smaller than the base is close to the base times zero.
  constexpr double least_cosine = 0.9;
  return std::abs(sums.cosine().value_or(0)) > least_cosine &&
         leaves_only_rounding(entry, square(sums.product - sums.base_squares) / sums.base_squares);
}

// By which a cast can change the sum of squares, as a share of it. Its errors mostly cancel.
Wide slack_of_squares(const Operand& base, const Operand& other, std::uint64_t count) {
  const Wide unit = base.dtype != other.dtype ? Rounding(base.dtype, other.dtype).relative : 0;
  return 1e-7 + unit * (unit + 16 / std::sqrt(static_cast<Wide>(count)));
}

bool is_open(const Entry& entry) { return entry.is_unexplained(Status::changed) && entry.is_plain(); }

// As training leaves a matrix. Its norm may equal another's by chance, which is not worth a second reading.
bool has_moved_a_little(const Entry& entry) {
  const pair_stats::Result& result = *entry.result;
  return entry.base->shape.size() > 1 && 2 * result.changed_count > result.element_count &&
         result.sums.rel_l2().value_or(1) < 0.3;
}

bool looks_rearranged(const Entry& entry) {
  const Sums& sums = entry.result->sums;
  if (sums.count == 0) return false;
  const Wide slack = slack_of_squares(*entry.base, *entry.other, sums.count);
  const bool keeps_norm = std::abs(sums.other_squares - sums.base_squares) <= slack * sums.base_squares;
  return keeps_norm && sums.difference_squares > 1e4 * square(slack) * sums.base_squares;
}

struct Guess : Explanation {
  std::uint64_t source_index = unknown;
};

struct Suspect {
  Entry* entry;
  std::vector<Guess> guesses;  // the likeliest first
};

std::vector<Guess> guess_orders(const Entry& entry) {
  std::vector<Guess> guesses;
  if (!entry.is_plain()) return guesses;
  if (entry.status == Status::reshaped) {
    for (const Shape& axes : transpositions(entry.base->shape, entry.other->shape))
      guesses.push_back({{Cause::transposed, axes}});
  } else if (entry.is_unexplained(Status::changed)) {
    const Shape& shape = entry.base->shape;
    const pair_stats::Hints& hints = entry.result->hints;
    if (hints.looks_transposed) guesses.push_back({{Cause::transposed, last_two_swapped(shape.size())}});
    for (const pair_stats::Rotary& rotary : hints.rotary()) guesses.push_back({{Cause::rotary_order, {}, rotary}});
    if (shape.size() > 2 && looks_rearranged(entry)) {
      for (const Shape& axes : transpositions(shape, shape)) {
        if (axes != last_two_swapped(shape.size())) guesses.push_back({{Cause::transposed, axes}});
      }
    }
  }
  return guesses;
}

// Finds the tensors of the base that have the shape and the norm of one of the other's.
class Sources {
 public:
  explicit Sources(const std::vector<Entry>& entries) {
    if (std::ranges::none_of(entries, is_open)) return;
    for (const Entry& entry : entries) {
      if (entry.result && entry.is_plain())
        by_shape_[entry.base->shape].emplace(entry.result->sums.base_squares, &entry);
    }
  }

  [[nodiscard]] std::vector<Guess> guesses_for(const Entry& entry) const {
    constexpr std::size_t max_guesses = 8;
    if (!is_open(entry) || has_moved_a_little(entry)) return {};
    const Sums& sums = entry.result->sums;
    // Any single number, and any tensor of zeros or ones, can equal another by chance.
    if (sums.count < 2 || sums.other_squares == 0 || sums.other_squares == static_cast<Wide>(sums.count)) return {};
    const Wide slack = slack_of_squares(*entry.base, *entry.other, sums.count) * sums.other_squares;
    const auto& alike = by_shape_.at(entry.base->shape);
    std::multimap<Wide, const Operand*> nearest;
    auto at = alike.lower_bound(sums.other_squares);
    for (std::size_t back = 0; back < max_guesses && at != alike.begin(); ++back) --at;
    for (std::size_t seen = 0; seen < 2 * max_guesses && at != alike.end(); ++seen, ++at) {
      const Wide distance = std::abs(at->first - sums.other_squares);
      if (distance <= slack && at->second->base->tie != entry.base->tie) nearest.emplace(distance, &*at->second->base);
    }
    std::vector<Guess> guesses;
    for (const auto& [distance, source] : nearest) {
      if (guesses.size() < max_guesses)
        guesses.push_back({{.cause = Cause::swapped, .source = source->name}, source->index});
    }
    return guesses;
  }

 private:
  std::map<Shape, std::multimap<Wide, const Entry*>> by_shape_;
};

// A pair that is equal if the guess is right.
Pair undo(const Inputs& inputs, const Entry& entry, const Guess& guess) {
  Pair pair{entry.name(), entry.base->index, entry.other->index, pair_stats::encode(entry.tolerance.request())};
  if (guess.cause == Cause::swapped) {
    pair.base = guess.source_index;
  } else if (guess.cause == Cause::transposed) {
    pair.base = inputs.base.add(permuted(whole(pair.base, entry.base->shape), guess.axes));
  } else {
    const auto [base, other] = rotary_views(pair.base, pair.other, entry.base->shape, guess.rotary);
    pair.base = inputs.base.add(base);
    pair.other = inputs.other.add(other);
  }
  return pair;
}

void accept_if_equal(Entry& entry, Explanation guess, const pair_stats::Result& undone) {
  if (guess.cause != Cause::swapped) entry.base->nan_count = undone.base.nan_count;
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
  const Sources sources(outcome.entries);
  for (Entry& entry : outcome.entries) {
    std::vector<Guess> guesses = guess_orders(entry);
    for (Guess& guess : sources.guesses_for(entry)) guesses.push_back(std::move(guess));
    if (!guesses.empty()) suspects.push_back({&entry, std::move(guesses)});
  }
  for (std::size_t round = 0; !suspects.empty(); ++round) {
    std::vector<Pair> pairs;
    for (const Suspect& suspect : suspects) pairs.push_back(undo(inputs, *suspect.entry, suspect.guesses[round]));
    const Comparison comparison = inputs.compare(pairs);
    outcome.reread_count += pairs.size();

    std::vector<Suspect> remaining;
    for (std::size_t i = 0; i < suspects.size(); ++i) {
      const auto undone = pair_stats::result_of(comparison, i);
      if (!undone) continue;
      Suspect& suspect = suspects[i];
      accept_if_equal(*suspect.entry, suspect.guesses[round], *undone);
      if (!suspect.entry->explanation && round + 1 < suspect.guesses.size()) remaining.push_back(std::move(suspect));
    }
    suspects = std::move(remaining);
  }
}

// Reads the open entries that `is_suspect` picks through an analyzer, and hands `use` each with its detail.
template <class IsSuspect, class Use>
void reread(const Inputs& inputs, Outcome& outcome, const char* analyzer, IsSuspect is_suspect, Use use) {
  std::vector<Entry*> suspects;
  std::vector<Pair> pairs;
  for (Entry& entry : outcome.entries) {
    if (!is_open(entry) || !is_suspect(entry)) continue;
    suspects.push_back(&entry);
    pairs.push_back({entry.name(), entry.base->index, entry.other->index});
  }
  if (pairs.empty()) return;
  const Comparison comparison = inputs.session.compare(inputs.base, inputs.other, analyzer, pairs);
  outcome.reread_count += pairs.size();
  for (std::size_t i = 0; i < suspects.size(); ++i) {
    if (comparison.was_compared(i)) use(*suspects[i], comparison.detail(i));
  }
}

void explain_constants(const Inputs& inputs, Outcome& outcome) {
  const auto is_suspect = [](const Entry& entry) { return looks_offset(entry) || looks_scaled(entry); };
  reread(inputs, outcome, ConstantFinder::id, is_suspect, [](Entry& entry, std::string_view detail) {
    const Constants constants = ConstantFinder::decode(detail);
    if (const auto offset = constants.offset(); offset && looks_offset(entry)) {
      entry.explanation = {.cause = Cause::offset, .constant = *offset};
    } else if (const auto scale = constants.scale(); scale && looks_scaled(entry)) {
      entry.explanation = {.cause = Cause::scaled, .constant = *scale};
    }
  });
}

void explain_lines(const Inputs& inputs, Outcome& outcome) {
  const auto is_suspect = [](const Entry& entry) {
    return !entry.base->shape.empty() && !has_moved_a_little(entry) && looks_rearranged(entry);
  };
  reread(inputs, outcome, OrderFinder::id, is_suspect, [](Entry& entry, std::string_view detail) {
    if (detail.empty()) return;
    const auto order = pair_stats::detail::from_bytes<LineOrder>(detail);
    entry.explanation = {.cause = Cause::permuted, .text = describe(order, entry.component)};
  });
}

}  // namespace

void explain(const Inputs& inputs, Outcome& outcome) {
  explain_orders(inputs, outcome);
  explain_constants(inputs, outcome);
  explain_lines(inputs, outcome);
}

}  // namespace lens::diff
