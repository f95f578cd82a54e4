#include "anchors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>

#include "kernels.hpp"

namespace lens::ranges {
namespace {

// Nothing if the window holds too little to be equal to another by anything but a copy.
std::uint64_t fingerprint(const std::byte* window) {
  constexpr int fewest_changes = 3;
  constexpr std::array<std::uint64_t, 4> factors{0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93,
                                                 0xA0761D6478BD642F};
  std::uint64_t hash = 0;
  int changes = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < factors.size(); ++i) {
    std::array<std::uint64_t, 2> words;
    std::memcpy(words.data(), window + i * sizeof words, sizeof words);
    const std::uint64_t product = (words[0] ^ (words[0] >> 29)) * factors[i] + words[1];
    hash += (product ^ (product >> 32)) * factors[i];
    changes += words[0] != words[1];
  }
  return changes >= fewest_changes ? hash ^ (hash >> 32) : 0;
}

// For each anchor, the position of the last before it that has its hash, or else its own. Empty if no two have the
// same.
std::vector<std::uint32_t> earlier_twins(const std::vector<Anchor>& anchors) {
  const int bits = static_cast<int>(std::bit_width(3 * anchors.size()));
  std::vector<std::uint32_t> slots(std::size_t{1} << bits);  // a position plus one
  std::vector<std::uint32_t> twins;
  for (std::uint32_t i = 0; i < anchors.size(); ++i) {
    std::size_t at = anchors[i].hash >> (64 - bits);
    while (slots[at] != 0 && anchors[slots[at] - 1].hash != anchors[i].hash) at = (at + 1) & (slots.size() - 1);
    if (slots[at] != 0 && twins.empty()) {
      twins.resize(anchors.size());
      std::iota(twins.begin(), twins.end(), 0);
    }
    if (slots[at] != 0) twins[i] = slots[at] - 1;
    slots[at] = i + 1;
  }
  return twins;
}

}  // namespace

void Sample::add_block(std::span<const std::byte> bytes, std::size_t element_bytes, std::uint64_t tensor,
                       std::uint64_t offset_bytes) {
  // Words count from the start of the tensor.
  const std::size_t skipped = (4 - offset_bytes % 4) % 4;
  if (bytes.size() < skipped + window_bytes) return;
  bytes = bytes.subspan(skipped);
  // Data of few values may have an anchor at every step.
  std::array<std::uint32_t, 256> positions;
  const std::size_t count =
      find_anchors(bytes.data(), (bytes.size() - window_bytes) / 4 + 1, element_bytes >= 4, positions);
  const std::uint64_t start = tensor << Anchor::word_bits | (offset_bytes + skipped) / 4;
  for (const std::uint32_t position : std::span(positions).first(count)) {
    if (const std::uint64_t hash = fingerprint(&bytes[std::size_t{4} * position]); hash != 0)
      anchors_.push_back({hash, start + position});
  }
}

// Without a branch, since half of them go.
void Sample::thin_from(std::size_t first) {
  const std::uint64_t mask = halvings_ < 64 ? (std::uint64_t{1} << halvings_) - 1 : ~std::uint64_t{0};
  std::size_t kept = first;
  for (std::size_t i = first; i < anchors_.size() && mask != 0; ++i) {
    anchors_[kept] = anchors_[i];
    kept += (anchors_[i].hash & mask) == 0;
  }
  if (mask != 0) anchors_.resize(kept);
}

void Sample::halve_to(std::uint32_t halvings) {
  halvings_ = halvings;
  thin_from(0);
}

void Sample::merge(std::span<const Anchor> anchors, std::uint32_t halvings) {
  if (halvings > halvings_) halve_to(halvings);
  // Pages that are never used cost nothing, and growing would touch each twice.
  if (anchors_.size() > capacity / 16) anchors_.reserve(2 * capacity);
  const std::size_t first_new = anchors_.size();
  anchors_.insert(anchors_.end(), anchors.begin(), anchors.end());
  thin_from(first_new);
  while (anchors_.size() > capacity) halve_to(halvings_ + 1);
}

std::vector<Repeat> Sample::repeats() const {
  if (anchors_.size() < 4 || earlier_twins(anchors_).empty()) return {};
  std::vector<Anchor> sorted = anchors_;
  std::ranges::sort(sorted, {}, &Anchor::place);
  const std::vector<std::uint32_t> twins = earlier_twins(sorted);
  const auto distance_of = [&](std::size_t i) { return sorted[i].place - sorted[twins[i]].place; };
  std::map<std::uint64_t, std::size_t> totals;
  for (const Anchor& anchor : sorted) ++totals[anchor.tensor()];

  std::vector<Repeat> found;
  std::vector<std::size_t> counts;
  std::map<std::uint64_t, std::size_t> strays;
  for (std::size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    if (twins[first] == first) continue;
    const Anchor& start = sorted[first];
    const Anchor& source = sorted[twins[first]];
    std::size_t count = 1;
    // An anchor at the edge of a block is seen in only one of the copies.
    for (std::size_t next = first + 1; next < sorted.size() && next <= last + 2; ++next) {
      if (sorted[next].tensor() != start.tensor() || distance_of(next) != distance_of(first)) continue;
      last = next;
      ++count;
    }
    if (count < 2) {
      ++strays[start.tensor()];
      continue;
    }
    counts.push_back(count);
    const bool is_whole = 10 * count >= 9 * std::min(totals[start.tensor()], totals[source.tensor()]);
    found.push_back({start.tensor(), start.offset_bytes(),
                     sorted[last].offset_bytes() + window_bytes - start.offset_bytes(), source.tensor(),
                     source.offset_bytes(), is_whole ? 1U : 0U});
  }
  // A smooth table, or a copy that was changed a little, repeats in many short places, of which some lie side by side.
  std::vector<Repeat> clear;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (2 * strays[found[i].tensor] <= counts[i]) clear.push_back(found[i]);
  }
  return clear;
}

}  // namespace lens::ranges
