// Count, mean and spread, merged by the pairwise formula of Chan, Golub and LeVeque (1979).
#pragma once

#include <cstdint>

namespace lens::stats {

// Long doubles, because the square of a double need not fit in one.
struct Moments {
  std::uint64_t count = 0;
  long double mean = 0;
  long double squared_deviations = 0;

  // From the sums of (x - shift) and of its square. A shift near the data keeps the two from cancelling.
  static Moments from_sums(std::uint64_t count, long double shift, long double sum, long double squares) {
    if (count == 0) return {};
    const long double offset = sum / count;
    const long double deviations = squares - sum * offset;
    return {count, shift + offset, deviations > 0 ? deviations : 0};
  }

  void merge(const Moments& other) {
    if (other.count == 0) return;
    const long double delta = other.mean - mean;
    const long double share = static_cast<long double>(other.count) / (count + other.count);
    squared_deviations += other.squared_deviations + delta * delta * share * count;
    mean += delta * share;
    count += other.count;
  }

  // Both need a count above zero.
  [[nodiscard]] long double variance() const { return squared_deviations / count; }
  [[nodiscard]] long double mean_square() const { return variance() + mean * mean; }
};

}  // namespace lens::stats
