#include "kernels.hpp"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "analyzers/ranges/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::ranges::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t group_words = 64;

template <bool WithPartners, class Tag>
HWY_INLINE auto hashed(Tag tag, const std::uint32_t* at) {
  auto mixed = hn::LoadU(tag, at);
  if (WithPartners) mixed = hn::Add(mixed, hn::ShiftRight<16>(hn::LoadU(tag, at + partner_words)));
  return hn::Mul(mixed, hn::Set(tag, anchor_factor));
}

// `is_anchor` for 64 words, as a bit for each.
template <bool WithPartners, class Tag>
HWY_INLINE std::uint64_t anchor_bits(Tag tag, const std::uint32_t* at) {
  // As bytes: g++ 12 can spill a mask of 16 bits and load it back as 64, if it is widened.
  std::uint8_t bytes[16] = {};
#pragma GCC unroll 16
  for (std::size_t j = 0; j < 64; j += hn::Lanes(tag)) {
    const std::uint8_t earlier = bytes[j / 8];
    hn::StoreMaskBits(tag, hn::Gt(hashed<WithPartners>(tag, at + j), hn::Set(tag, anchor_level)), bytes + j / 8);
    if (j % 8 != 0) bytes[j / 8] = static_cast<std::uint8_t>(earlier | bytes[j / 8] << j % 8);
  }
  std::uint64_t bits = 0;
  hwy::CopyBytes<sizeof bits>(bytes, &bits);
  return bits;
}

template <bool WithPartners>
std::size_t find_with(const std::byte* words, std::size_t count, std::span<std::uint32_t> positions) {
  const hn::CappedTag<std::uint32_t, partner_words> tag;
  const auto* data = reinterpret_cast<const std::uint32_t*>(words);
  std::size_t found = 0;
  std::size_t i = 0;
  while (i + group_words <= count) {
    // The groups that have an anchor are marked without a branch, which could not be predicted.
    const std::size_t start = i;
    std::uint64_t marks = 0;
    for (std::size_t bit = 0; bit < 64 && i + group_words <= count; ++bit, i += group_words) {
      auto top = hn::Zero(tag);
#pragma GCC unroll 16
      for (std::size_t j = 0; j < group_words; j += hn::Lanes(tag))
        top = hn::Max(top, hashed<WithPartners>(tag, data + i + j));
      marks |= std::uint64_t{!hn::AllFalse(tag, hn::Gt(top, hn::Set(tag, anchor_level)))} << bit;
    }
    for (; marks != 0; marks &= marks - 1) {
      const auto group = static_cast<std::uint32_t>(start + group_words * std::countr_zero(marks));
      for (std::uint64_t bits = anchor_bits<WithPartners>(tag, data + group); bits != 0; bits &= bits - 1) {
        if (found == positions.size()) return found;
        positions[found++] = group + std::countr_zero(bits);
      }
    }
  }
  for (; i < count && found < positions.size(); ++i) {
    std::uint32_t word = 0;
    std::uint32_t partner = 0;
    hwy::CopyBytes<sizeof word>(data + i, &word);
    if (WithPartners) hwy::CopyBytes<sizeof word>(data + i + partner_words, &partner);
    if (is_anchor(word, partner)) positions[found++] = static_cast<std::uint32_t>(i);
  }
  return found;
}

std::size_t find_anchors(const std::byte* words, std::size_t count, bool with_partners,
                         std::span<std::uint32_t> positions) {
  return (with_partners ? find_with<true> : find_with<false>)(words, count, positions);
}

}  // namespace lens::ranges::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::ranges {

HWY_EXPORT(find_anchors);

std::size_t find_anchors(const std::byte* words, std::size_t count, bool with_partners,
                         std::span<std::uint32_t> positions) {
  return HWY_DYNAMIC_DISPATCH(find_anchors)(words, count, with_partners, positions);
}

}  // namespace lens::ranges
#endif
