#include "burst.hpp"

#include <algorithm>
#include <array>

namespace lens::slices {
namespace {

constexpr std::size_t chunk = 64;
constexpr double least_rise = 100;
// Weights and biases stay below this for more than a value or two.
constexpr double least_magnitude = 4;

// A norm's scale lies between matrices too, far above them. But it has one sign, and is neither so short nor so large.
bool is_like_a_parameter(std::span<const float> values, double magnitude) {
  constexpr std::size_t shortest_norm = 32;
  const auto negatives = static_cast<std::size_t>(std::ranges::count_if(values, [](float x) { return x < 0; }));
  if (8 * std::min(negatives, values.size() - negatives) >= values.size()) return false;
  return magnitude < (values.size() < shortest_norm ? 30 : 2000);
}

// `values` are the chunk that stands out, with two more on either side.
std::optional<Burst> burst_in(std::span<const float> values, double around) {
  constexpr std::size_t fewest_values = 6;
  const auto is_large = [around](float x) { return std::abs(x) > least_rise / 4 * around; };
  const auto first = std::ranges::find_if(values, is_large);
  const auto end = std::find_if(values.rbegin(), values.rend(), is_large).base();
  if (end - first < std::ptrdiff_t{fewest_values} || end - first > std::ptrdiff_t{2 * chunk}) return std::nullopt;
  const std::span<const float> burst(first, end);
  double magnitude = 0;
  for (const float x : burst) magnitude += std::abs(x) / static_cast<double>(burst.size());
  const bool is_dense = 4 * static_cast<std::size_t>(std::ranges::count_if(burst, is_large)) >= 3 * burst.size();
  if (!is_dense || magnitude < std::max(least_magnitude, least_rise * around) || is_like_a_parameter(burst, magnitude))
    return std::nullopt;
  return Burst{static_cast<std::uint64_t>(first - values.begin()), static_cast<std::uint64_t>(end - values.begin()),
               magnitude, around};
}

}  // namespace

void find_bursts(const Block& block, std::vector<Burst>& bursts) {
  std::array<float, LENS_MAX_BLOCK_ELEMENTS / chunk> sums{};
  std::array<float, chunk> unused{};
  const std::size_t count = block.size() / chunk;
  add_magnitudes(values_of(block), count, chunk, sums.data(), {unused.data(), unused.data() + chunk / 2});
  const double unit = unit_of(block.dtype());
  for (std::size_t i = 3; i + 3 < count; ++i) {
    const float around = std::max(sums[i - 3], sums[i + 3]);
    if (!(sums[i] > 4 * around) || around == 0 || !std::isfinite(sums[i])) continue;
    const std::size_t first = (i - 2) * chunk;
    if (std::optional<Burst> burst = burst_in(block.floats().subspan(first, 5 * chunk), unit * around / chunk)) {
      burst->begin += block.first_element() + first;
      burst->end += block.first_element() + first;
      bursts.push_back(*burst);
      i += 2;
    }
  }
}

}  // namespace lens::slices
