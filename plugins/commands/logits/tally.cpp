#include "tally.hpp"

#include <algorithm>
#include <bit>

namespace lens::logits {
namespace {

// Eight bits of the mantissa remain, so the values in a bin are within 0.4% of each other.
constexpr int dropped_bits = 44;

}  // namespace

void Tally::add(const Position& position, bool is_listed) {
  summary_.totals.add(position);
  if (is_listed) summary_.listings.emplace_back(position);
  if (!position.is_compared()) return;
  count_kl({1, position.divergence.kl});
  consider_as_worst(position);
}

void Tally::merge(const Tally& next) {
  summary_.totals.merge(next.summary_.totals);
  summary_.listings.insert(summary_.listings.end(), next.summary_.listings.begin(), next.summary_.listings.end());
  for (const auto& [key, bin] : next.kl_bins_) count_kl(bin);
  for (const Position& position : next.summary_.worst) consider_as_worst(position);
}

Summary Tally::summarize() const {
  Summary summary = summary_;
  for (std::size_t i = 0; i < percentiles.size(); ++i)
    summary.kl_percentiles[i] = kl_percentile(percentiles[i].percent);
  return summary;
}

void Tally::count_kl(const Bin& values) {
  Bin& bin = kl_bins_[std::bit_cast<std::uint64_t>(values.largest) >> dropped_bits];
  bin.count += values.count;
  bin.largest = std::max(bin.largest, values.largest);
}

// Of equals, the one that came first stays ahead.
void Tally::consider_as_worst(const Position& position) {
  std::vector<Position>& worst = summary_.worst;
  const auto is_better = [&](const Position& held) { return held.divergence.kl < position.divergence.kl; };
  if (worst.size() == max_worst_positions) {
    if (!is_better(worst.back())) return;
    worst.pop_back();
  }
  worst.insert(std::find_if(worst.begin(), worst.end(), is_better), position);
}

double Tally::kl_percentile(unsigned percent) const {
  std::uint64_t seen = 0;
  for (const auto& [key, bin] : kl_bins_) {
    seen += bin.count;
    if (seen * 100 >= summary_.totals.compared * percent) return bin.largest;
  }
  return 0;
}

}  // namespace lens::logits
