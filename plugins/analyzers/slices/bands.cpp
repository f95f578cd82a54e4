#include "bands.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace lens::slices {
namespace {

constexpr std::size_t most_bands = 16;

std::uint64_t fewest_for(const Axis& axis) { return axis.along == Along::experts ? 1 : fewest_lines; }

// Whether `hits` of a band's lines are more than chance explains, if `other_hits` of the other lines are like them.
// It is Chernoff's bound, for all the places that a band can have.
bool is_beyond_chance(const Band& band, std::uint64_t hits, std::uint64_t other_hits) {
  constexpr double chance = 1e-5;
  if (other_hits == 0) return true;
  const auto size = static_cast<double>(band.size());
  const auto length = static_cast<double>(band.axis.length);
  const double within = static_cast<double>(hits) / size;
  const double without = static_cast<double>(other_hits) / (length - size);
  if (within <= without) return false;
  const auto term = [](double p, double q) { return p > 0 ? p * std::log(p / q) : 0; };
  return size * (term(within, without) + term(1 - within, 1 - without)) > std::log(length / chance);
}

void add_unless_many(const std::vector<Band>& found, std::vector<Band>& bands) {
  if (found.size() <= most_bands) bands.insert(bands.end(), found.begin(), found.end());
}

// A row that two blocks share is summed in another order than one that they do not.
bool are_close(float a, float b) { return std::abs(a - b) <= 1e-6F * a; }

// The lines of an identity, or of a matrix of signs, all have one sum, and their prints are equal by chance.
bool has_telling_sums(const Lines& lines, const std::vector<Band>& repeats) {
  std::size_t pairs = 0;
  std::size_t ties = 0;
  auto band = repeats.begin();
  for (std::size_t i = 1; i < lines.size(); ++i) {
    while (band != repeats.end() && band->end <= i) ++band;
    if (lines.sums[i] == 0 || (band != repeats.end() && band->begin <= i && band->distance == 1)) continue;
    ++pairs;
    ties += are_close(lines.sums[i], lines.sums[i - 1]);
  }
  return pairs >= fewest_lines && 4 * ties <= pairs && 8 * pairs >= lines.size() - std::ranges::count(lines.sums, 0.0F);
}

// A quantile of up to 255 of the sums that are not zero, leaving out or keeping only those of a band.
float typical_sum(const Lines& lines, std::size_t begin, std::size_t end, bool inside, double share) {
  std::array<float, 256> sample;
  std::size_t count = 0;
  const std::size_t total = inside ? end - begin : lines.size() - (end - begin);
  // An odd step, so that it does not keep to the same line of each head.
  for (std::size_t i = 0, step = (total / sample.size() + 1) | 1; i < total; i += step) {
    const float sum = lines.sums[inside ? begin + i : i < begin ? i : i + end - begin];
    if (sum > 0) sample[count++] = sum;
  }
  if (count == 0) return 0;
  const auto rank = static_cast<std::size_t>(std::lround(share * static_cast<double>(count - 1)));
  std::nth_element(sample.begin(), sample.begin() + rank, sample.begin() + count);
  return sample[rank];
}

// The stretch in which lines beyond `level` outnumber the others the most (Kadane's algorithm).
std::optional<Band> band_beyond(const Lines& lines, const Axis& axis, float level, bool is_above) {
  const auto is_hit = [&](float sum) { return sum > 0 && (is_above ? sum > level : sum < level); };
  Band best{Fault::odd, axis, 0, 0};
  std::int64_t best_lead = 0;
  std::int64_t lead = 0;
  std::uint64_t all_hits = 0;
  for (std::size_t i = 0, begin = 0; i < lines.size(); ++i) {
    if (lead <= 0) begin = i;
    const bool hit = is_hit(lines.sums[i]);
    all_hits += hit;
    lead = std::max<std::int64_t>(lead, 0) + (hit ? 1 : lines.sums[i] > 0 ? -1 : 0);
    if (lead <= best_lead) continue;
    best_lead = lead;
    best.begin = begin;
    best.end = i + 1;
  }
  const std::uint64_t fewest = axis.along == Along::experts ? 1 : 2 * fewest_lines;
  if (best.size() < fewest || 8 * (axis.length - best.size()) < axis.length) return std::nullopt;
  const std::uint64_t hits = std::count_if(lines.sums.data() + best.begin, lines.sums.data() + best.end, is_hit);
  const std::uint64_t zeros = std::count(lines.sums.data() + best.begin, lines.sums.data() + best.end, 0.0F);
  const float rest = typical_sum(lines, best.begin, best.end, false, 0.5);
  if (hits < fewest || 3 * hits < 2 * (best.size() - zeros) || rest == 0 ||
      !is_beyond_chance(best, hits, all_hits - hits))
    return std::nullopt;
  best.factor = double{typical_sum(lines, best.begin, best.end, true, 0.5)} / rest;
  return best.oddness() >= least_oddness ? std::optional(best) : std::nullopt;
}

// `Position` holds that of any line. A narrow one keeps the table of a small tensor small.
template <class Position>
std::uint64_t find_repeated_with(const Lines& lines, const Axis& axis, std::vector<Band>& bands) {
  const auto are_equal = [&](std::size_t a, std::size_t b) {
    return lines.prints[a] == lines.prints[b] && are_close(lines.sums[a], lines.sums[b]);
  };
  // The last line with each key. A key may push out another, since any line of a band leads to all of it.
  const int bits = static_cast<int>(std::bit_width(lines.size())) + (lines.size() < 1024 ? 4 : 0);
  std::vector<Position> last_with_key(std::size_t{1} << bits);
  std::vector<Band> found;
  std::uint64_t repeated = 0;
  for (std::size_t i = 0, settled = 0; i < lines.size(); ++i) {
    if (lines.sums[i] == 0) continue;
    const std::uint32_t key = (lines.prints[i] + (std::bit_cast<std::uint32_t>(lines.sums[i]) >> 8)) * 0x9E3779B1;
    const std::size_t earlier = std::exchange(last_with_key[key >> (32 - bits)], static_cast<Position>(i));
    if (!are_equal(i, earlier) || i < settled || i == 0) continue;
    Band band{Fault::repeated, axis, i, i + 1, i - earlier};
    while (band.end < lines.size() && are_equal(band.end, band.end - band.distance)) ++band.end;
    while (band.begin > std::max(settled, band.distance) && are_equal(band.begin - 1, band.begin - 1 - band.distance))
      --band.begin;
    settled = band.end;
    const std::uint64_t live = band.size() - std::count(&lines.sums[band.begin], lines.sums.data() + band.end, 0.0F);
    if (live < fewest_for(axis)) continue;
    repeated += live;
    found.push_back(band);
  }
  if (found.empty() || (axis.along != Along::experts && !has_telling_sums(lines, found))) return 0;
  add_unless_many(found, bands);
  return repeated;
}

}  // namespace

std::optional<Share> share_of(const Band& band) {
  constexpr std::uint64_t most_ranks = 64;
  constexpr std::uint64_t few_ranks = 16;  // more come as 24, 32, 48 or 64
  const std::uint64_t length = band.axis.length;
  if (band.axis.along == Along::stacked_rows) return std::nullopt;
  // Lines that are all alike begin with the one that the others repeat.
  if (band.distance == 1 && band.axis.along != Along::experts)
    return share_of({band.fault, band.axis, band.begin - 1, band.end});
  const std::uint64_t unit = std::gcd(std::gcd(band.begin, band.end), std::gcd(band.distance, length));
  const Share exact{band.begin / unit, band.size() / unit, length / unit};
  const bool is_usual = exact.count == 1 && exact.ranks <= most_ranks && (192 % exact.ranks == 0);
  if (unit > 1 && exact.ranks > 1 && (exact.ranks <= few_ranks || is_usual)) return exact;
  if (band.axis.along == Along::experts) return std::nullopt;
  // Shards of an uneven length are rounded up or down. A band takes in the odd line that was like it already.
  for (std::uint64_t ranks = 2; ranks <= most_ranks && ranks * fewest_lines <= length; ranks *= 2) {
    for (const std::uint64_t size : {length / ranks, (length + ranks - 1) / ranks}) {
      const std::uint64_t slack = band.fault == Fault::repeated ? 0 : size / (band.fault == Fault::odd ? 12 : 32);
      const std::uint64_t rank = (band.begin + size / 2) / size;
      const auto is_near = [slack](std::uint64_t a, std::uint64_t b) { return a <= b + slack && b <= a + slack; };
      const bool is_end =
          is_near(band.end, std::min(length, (rank + 1) * size)) || (rank + 1 == ranks && band.is_last());
      if (rank < ranks && is_near(band.begin, rank * size) && is_end && band.distance % size == 0)
        return Share{rank, 1, ranks};
    }
  }
  return std::nullopt;
}

std::uint64_t find_dead(const Lines& lines, const Axis& axis, std::vector<Band>& bands) {
  const std::uint64_t zeros = std::ranges::count(lines.sums, 0.0F);
  if (zeros == 0 || zeros == lines.size()) return zeros;
  std::vector<Band> found;
  for (std::size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    for (end = begin; end < lines.size() && lines.sums[end] == 0;) ++end;
    const Band band{Fault::dead, axis, begin, end};
    // A line or two count only where they may be a page of the file, and the experts of a layer are few.
    const bool is_found = axis.along == Along::experts ? end > begin
                          : band.size() < fewest_lines ? band.size() == zeros
                                                       : is_beyond_chance(band, band.size(), zeros - band.size());
    if (is_found) found.push_back(band);
  }
  add_unless_many(found, bands);
  return zeros;
}

std::uint64_t find_repeated(const Lines& lines, const Axis& axis, std::vector<Band>& bands) {
  return (lines.size() <= 256 ? find_repeated_with<std::uint8_t> : find_repeated_with<std::uint32_t>)(lines, axis,
                                                                                                      bands);
}

void find_odd(const Lines& lines, const Axis& axis, std::vector<Band>& bands) {
  // As patterns, which are in the same order and can be compared in vectors. Less one, zero wraps out of the way.
  std::uint32_t lowest = UINT32_MAX;
  std::uint32_t highest = 0;
  for (const float sum : lines.sums) {
    lowest = std::min(lowest, std::bit_cast<std::uint32_t>(sum) - 1);
    highest = std::max(highest, std::bit_cast<std::uint32_t>(sum));
  }
  if (highest == 0 || std::bit_cast<float>(highest) < least_oddness * std::bit_cast<float>(lowest + 1)) return;
  // Either half of an axis may be the odd one, so neither search starts from the median itself.
  const auto margin = static_cast<float>(least_oddness);
  std::optional<Band> above = band_beyond(lines, axis, margin * typical_sum(lines, 0, 0, false, 0.4), true);
  const std::optional<Band> below = band_beyond(lines, axis, typical_sum(lines, 0, 0, false, 0.6) / margin, false);
  if (above) bands.push_back(*above);
  if (below) bands.push_back(*below);
}

}  // namespace lens::slices
