#include "position.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lens::logits {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// A token only passes those that are strictly lower, and tokens come in order, so ties go to the lower id.
void insert(Prediction& prediction, std::span<const double> logits, std::size_t token) {
  if (prediction.choice_count < top_size) ++prediction.choice_count;
  std::size_t place = prediction.choice_count - 1;
  for (; place > 0 && logits[prediction.choices[place - 1].id] < logits[token]; --place) {
    prediction.choices[place] = prediction.choices[place - 1];
  }
  prediction.choices[place].id = static_cast<std::uint32_t>(token);
}

Prediction rank(std::span<const double> logits) {
  Prediction prediction;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (token >= top_size) token += first_above(logits.subspan(token), logits[prediction.choices.back().id]);
    if (token == logits.size()) break;
    if (!(logits[token] < infinity)) {
      return {.flaw = Flaw::non_finite, .first_non_finite = static_cast<std::uint32_t>(token)};
    }
    insert(prediction, logits, token);
  }
  if (logits[prediction.choices[0].id] == -infinity) return {.flaw = Flaw::all_masked};
  return prediction;
}

// Also gives the ranked tokens their probabilities.
Softmax normalize(std::span<const double> logits, Prediction& prediction, std::vector<double>& weights) {
  weights.resize(logits.size());
  const double peak = logits[prediction.choices[0].id];
  const Softmax softmax{logits, peak, weights.data(), exponentiate(logits, peak, weights.data())};
  for (Choice& choice : std::span(prediction.choices).first(prediction.choice_count)) {
    choice.probability = softmax.probability(choice.id);
  }
  return softmax;
}

// A mask costs what the reference puts on the masked tokens: nothing for a suppressed token, and much for a likely one.
double floored_kl(const Softmax& reference, const Softmax& other) {
  constexpr double least_probability = 1e-12;
  double kl = 0;
  for (std::size_t token = 0; token < reference.logits.size(); ++token) {
    const double p = reference.probability(token);
    if (p > least_probability) kl += p * std::log(p / std::max(other.probability(token), least_probability));
  }
  return std::max(kl, 0.0);
}

bool same_token(const Choice& a, const Choice& b) { return a.id == b.id; }

}  // namespace

bool Position::same_top5() const { return std::ranges::equal(reference.top(), other.top(), same_token); }

bool Position::same_top5_set() const { return std::ranges::is_permutation(reference.top(), other.top(), same_token); }

Position PositionComparer::compare(std::uint64_t index, std::span<const double> reference,
                                   std::span<const double> other) {
  Position position{index, rank(reference), rank(other)};
  if (position.is_compared()) {
    const Softmax p = normalize(reference, position.reference, reference_weights_);
    const Softmax q = normalize(other, position.other, other_weights_);
    position.divergence = diverge(p, q);
    position.floored_kl = std::isinf(position.divergence.kl) ? floored_kl(p, q) : position.divergence.kl;
  }
  return position;
}

}  // namespace lens::logits
