#include "kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/bit_patterns/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::bit_patterns::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Patterns may be stored as floats, so they are only ever read as bytes.
template <class Word>
HWY_INLINE Word load_one(const Patterns& patterns, std::size_t i) {
  Word word;
  hwy::CopyBytes<sizeof(Word)>(static_cast<const Word*>(patterns.data) + i, &word);
  return word;
}

template <class Tag>
HWY_INLINE auto load_masked(Tag tag, const Patterns& patterns, std::size_t i, hn::TFromD<Tag> mask) {
  return hn::And(hn::LoadU(tag, static_cast<const hn::TFromD<Tag>*>(patterns.data) + i), hn::Set(tag, mask));
}

template <class Vector>
HWY_INLINE auto at_most(Vector value, Vector limit) {
  return hn::Eq(hn::Min(value, limit), value);
}

template <class Word>
Word largest_word(const Patterns& patterns, Word mask, Word limit) {
  const hn::ScalableTag<Word> tag;
  const std::size_t lanes = hn::Lanes(tag);
  auto top = hn::Zero(tag);
  std::size_t i = 0;
  if (limit >= mask) {
    for (; i + 2 * lanes <= patterns.count; i += 2 * lanes) {
      top = hn::Max(top, hn::Max(load_masked(tag, patterns, i, mask), load_masked(tag, patterns, i + lanes, mask)));
    }
  }
  for (; i + lanes <= patterns.count; i += lanes) {
    const auto value = load_masked(tag, patterns, i, mask);
    top = hn::Max(top, hn::IfThenElseZero(at_most(value, hn::Set(tag, limit)), value));
  }
  Word tops[hn::MaxLanes(tag)];
  hn::StoreU(top, tag, tops);
  Word result = 0;
  for (std::size_t lane = 0; lane < lanes; ++lane) result = HWY_MAX(result, tops[lane]);
  for (; i < patterns.count; ++i) {
    const Word value = load_one<Word>(patterns, i) & mask;
    if (value <= limit) result = HWY_MAX(result, value);
  }
  return result;
}

template <class Word>
std::size_t find_word(const Patterns& patterns, const PatternRange& range) {
  const hn::ScalableTag<Word> tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto mask = static_cast<Word>(range.mask);
  const auto low = static_cast<Word>(range.low);
  const auto width = static_cast<Word>(range.high - range.low);
  std::size_t i = 0;
  // What lies below the range wraps around to lie above it.
  for (; i + lanes <= patterns.count; i += lanes) {
    const auto offset = hn::Sub(load_masked(tag, patterns, i, mask), hn::Set(tag, low));
    if (!hn::AllFalse(tag, at_most(offset, hn::Set(tag, width)))) break;
  }
  while (i<patterns.count&& static_cast<Word>((load_one<Word>(patterns, i) & mask) - low)> width) ++i;
  return i;
}

std::uint64_t largest_up_to(const Patterns& patterns, std::uint64_t mask, std::uint64_t limit) {
  switch (patterns.bytes_each) {
    case 1: return largest_word<std::uint8_t>(patterns, mask, limit);
    case 2: return largest_word<std::uint16_t>(patterns, mask, limit);
    case 4: return largest_word<std::uint32_t>(patterns, mask, limit);
    default: return largest_word<std::uint64_t>(patterns, mask, limit);
  }
}

std::size_t find_first(const Patterns& patterns, const PatternRange& range) {
  switch (patterns.bytes_each) {
    case 1: return find_word<std::uint8_t>(patterns, range);
    case 2: return find_word<std::uint16_t>(patterns, range);
    case 4: return find_word<std::uint32_t>(patterns, range);
    default: return find_word<std::uint64_t>(patterns, range);
  }
}

}  // namespace lens::bit_patterns::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::bit_patterns {

HWY_EXPORT(largest_up_to);
HWY_EXPORT(find_first);

std::uint64_t largest_up_to(const Patterns& patterns, std::uint64_t mask, std::uint64_t limit) {
  return HWY_DYNAMIC_DISPATCH(largest_up_to)(patterns, mask, limit);
}

std::uint64_t largest(const Patterns& patterns, std::uint64_t mask) { return largest_up_to(patterns, mask, mask); }

std::size_t find_first(const Patterns& patterns, const PatternRange& range) {
  return HWY_DYNAMIC_DISPATCH(find_first)(patterns, range);
}

}  // namespace lens::bit_patterns
#endif
