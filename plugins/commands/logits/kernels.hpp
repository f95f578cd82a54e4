// The loops over a vocabulary, in float64 lanes of the widest instruction set that this CPU has.
#pragma once

#include <cstddef>
#include <span>

namespace lens::logits {

// The index of the first value that is above `floor` or is NaN; the size, if there is none.
std::size_t first_above(std::span<const double> values, double floor);

// Writes exp(logit - peak) of each logit to `weights`, and returns their sum. None is NaN or above `peak`.
double exponentiate(std::span<const double> logits, double peak, double* weights);

struct Softmax {
  std::span<const double> logits;
  double peak;
  const double* weights;
  double total;

  [[nodiscard]] double probability(std::size_t token) const { return weights[token] / total; }
};

struct Divergence {
  double kl = 0;        // never negative; infinite if only the other masks a token that the reference could predict
  double abs_diff = 0;  // of probabilities
};

Divergence diverge(const Softmax& reference, const Softmax& other);

}  // namespace lens::logits
