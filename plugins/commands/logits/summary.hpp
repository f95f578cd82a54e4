// What the analyzer hands to the command.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "position.hpp"

namespace lens::logits {

inline constexpr std::size_t max_worst_positions = 10;
inline constexpr std::uint64_t max_listed_positions = 500'000;
// At this KL, the other model finds the reference's tokens about 150 times less likely.
inline constexpr double garbled_kl = 5;

struct Percentile {
  const char* metric;
  unsigned percent;
};

inline constexpr std::array<Percentile, 3> percentiles{{{"p50_kl_div", 50}, {"p90_kl_div", 90}, {"p99_kl_div", 99}}};

// The positions that have something in common.
struct Occurrences {
  std::uint64_t count = 0;
  std::uint64_t first_position = 0;
  std::uint32_t first_token = 0;  // where it matters

  void merge(const Occurrences& next) {
    if (count == 0) {
      *this = next;
    } else {
      count += next.count;
    }
  }
};

struct Totals {
  std::uint64_t positions = 0;
  std::uint64_t compared = 0;
  std::uint64_t top1_differs = 0;
  std::uint64_t top5_differs = 0;
  std::uint64_t top5_set_differs = 0;
  double abs_diff = 0;
  double finite_kl_sum = 0;
  double finite_kl_max = 0;
  double floored_kl_sum = 0;
  Occurrences garbled;
  Occurrences infinite_kl;
  // The rest were not compared.
  Occurrences non_finite_in_reference;
  Occurrences non_finite_in_other;
  Occurrences masked_in_reference;
  Occurrences masked_in_other;
  Occurrences masked_in_both;

  void add(const Position& position);
  void merge(const Totals& next);
};

// The little that is kept of every position, for the table.
struct Listing {
  explicit Listing(const Position& position = {});

  std::uint64_t index;
  Divergence divergence;
  std::uint32_t reference_top1;
  std::uint32_t other_top1;
  Flaw reference_flaw;
  Flaw other_flaw;
  bool same_top5;
  bool same_top5_set;
};

struct Summary {
  Totals totals;
  std::array<double, percentiles.size()> kl_percentiles{};
  std::vector<Position> worst;    // by falling KL, then by index
  std::vector<Listing> listings;  // of all positions, or of none if there are too many

  // These are empty if no position was compared. KL may be infinite.
  [[nodiscard]] std::optional<double> if_compared(double value) const;
  [[nodiscard]] std::optional<double> share(std::uint64_t count) const;
  [[nodiscard]] std::optional<double> max_kl() const;
  [[nodiscard]] std::optional<double> mean_kl() const;
  [[nodiscard]] std::optional<double> mean_floored_kl() const;
  // Over the positions whose KL is finite.
  [[nodiscard]] std::optional<double> max_finite_kl() const;
  [[nodiscard]] std::optional<double> mean_finite_kl() const;

  // The bytes never leave the process.
  [[nodiscard]] std::string to_bytes() const;
  static Summary from_bytes(std::string_view bytes);
};

}  // namespace lens::logits
