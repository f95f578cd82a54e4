// The search for anchors, compiled for every instruction set and chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lens::ranges {

// One word of four bytes in this many is an anchor. Its content decides that, and not its place, so two copies of a
// range have the same anchors.
inline constexpr std::uint32_t words_per_anchor = 1024;
inline constexpr std::uint32_t anchor_factor = 0x9E3779B1;
inline constexpr std::uint32_t anchor_level = 0xFFFFFFFF - 0xFFFFFFFF / words_per_anchor;
// A word that is one value may have few bits, as an F32 that was widened has. Then a later word adds its own.
inline constexpr std::size_t partner_words = 16;

constexpr bool is_anchor(std::uint32_t word, std::uint32_t partner) {
  return (word + (partner >> 16)) * anchor_factor > anchor_level;
}

// Writes the positions of the anchors among `count` words, as many as fit, and returns how many. Their partners are
// read too, or else count as zero.
std::size_t find_anchors(const std::byte* words, std::size_t count, bool with_partners,
                         std::span<std::uint32_t> positions);

}  // namespace lens::ranges
