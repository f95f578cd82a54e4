#include "e2m1.hpp"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/quantization/e2m1.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::quantization::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A word holds eight codes, and a vector the eight magnitudes that they choose from.
bool decode_blocks(const E2m1Blocks blocks, float* out) {
  constexpr std::size_t lanes = 8;
  const hn::CappedTag<float, lanes> floats;
  const hn::RebindToUnsigned<decltype(floats)> words;
  if (hn::Lanes(floats) != lanes) return false;
  static constexpr std::array<float, lanes> e2m1{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const auto magnitudes = hn::LoadU(floats, e2m1.data());
  const auto shifts = hn::ShiftLeft<2>(hn::Xor(hn::Iota(words, 0), hn::Set(words, blocks.is_high_first ? 1 : 0)));
  const std::uint8_t* bytes = blocks.bytes;
  for (std::size_t block = 0; block < blocks.count; ++block) {
    const auto scaled = hn::Mul(magnitudes, hn::Set(floats, blocks.scales[block]));
    for (const float* end = out + blocks.length; out != end; out += lanes, bytes += lanes / 2) {
      std::uint32_t word = 0;
      hwy::CopyBytes<sizeof word>(bytes, &word);
      const auto codes = hn::Shr(hn::Set(words, word), shifts);
      const auto values = hn::TableLookupLanes(scaled, hn::IndicesFromVec(floats, hn::And(codes, hn::Set(words, 7))));
      const auto signs = hn::And(hn::BitCast(floats, hn::ShiftLeft<28>(codes)), hn::SignBit(floats));
      hn::StoreU(hn::Xor(values, signs), floats, out);
    }
  }
  return true;
}

}  // namespace lens::quantization::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::quantization {

HWY_EXPORT(decode_blocks);

bool try_decode(const E2m1Blocks& blocks, float* out) { return HWY_DYNAMIC_DISPATCH(decode_blocks)(blocks, out); }

}  // namespace lens::quantization
#endif
