// Compares the two predictions at one position.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels.hpp"

namespace lens::logits {

inline constexpr std::size_t top_size = 5;

// Why a row of logits has no softmax.
enum class Flaw : std::uint8_t { none, non_finite, all_masked };

struct Choice {
  std::uint32_t id = 0;
  double probability = 0;
};

// What one file says at a position.
struct Prediction {
  Flaw flaw = Flaw::none;
  std::uint32_t first_non_finite = 0;  // the token with NaN or +inf
  std::uint32_t choice_count = 0;      // less than five only in a smaller vocabulary
  std::array<Choice, top_size> choices{};

  // The likeliest tokens, best first. Ties go to the lower id.
  [[nodiscard]] std::span<const Choice> top() const { return {choices.data(), choice_count}; }
};

struct Position {
  std::uint64_t index = 0;
  Prediction reference = {};
  Prediction other = {};
  Divergence divergence = {};
  double floored_kl = 0;  // the KL; where that is infinite, with no probability of the other's below a floor

  // If not, only the flaws mean anything.
  [[nodiscard]] bool is_compared() const { return reference.flaw == Flaw::none && other.flaw == Flaw::none; }
  [[nodiscard]] bool same_top1() const { return reference.choices[0].id == other.choices[0].id; }
  [[nodiscard]] bool same_top5() const;
  [[nodiscard]] bool same_top5_set() const;
};

// Holds scratch space.
class PositionComparer {
 public:
  // The rows have the same size, which is not zero.
  Position compare(std::uint64_t index, std::span<const double> reference, std::span<const double> other);

 private:
  std::vector<double> reference_weights_;
  std::vector<double> other_weights_;
};

}  // namespace lens::logits
