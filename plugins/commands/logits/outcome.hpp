// What was asked and what was found: all that the findings and the outputs are made from.
#pragma once

#include <lens/text.hpp>

#include "lib/alignment/views.hpp"
#include "summary.hpp"

namespace lens::logits {

using alignment::Shape;

// The last axis is the vocabulary, and all others are positions.
inline Shape coordinates_of(std::uint64_t position, const Shape& shape) {
  return alignment::coordinates(position, Shape(shape.begin(), shape.end() - 1));
}

struct Limits {
  double tolerance = 0.1;
  std::optional<double> max_kl;
};

// One file's logits, as they are stored.
struct Side {
  std::string target;
  std::string tensor;
  std::string dtype;
  Shape shape;
};

struct Outcome {
  Limits limits;
  Side reference;
  Side other;
  Shape shape;                     // as compared; empty if a file's logits are lost
  std::optional<Summary> summary;  // if they were read

  [[nodiscard]] bool has_compared() const { return summary && summary->totals.compared > 0; }
  [[nodiscard]] std::string place(std::uint64_t position) const {
    return shape.size() > 1 ? bracketed(coordinates_of(position, shape)) : "[0]";
  }
};

}  // namespace lens::logits
