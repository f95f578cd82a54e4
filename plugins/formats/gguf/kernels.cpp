#include "kernels.hpp"

#include <lens/sdk/dtype.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "formats/gguf/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::gguf::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void look_up_codes(const Levels& levels, Group* groups, std::size_t count) {
  for (Group* group = groups; group != groups + count; ++group) {
#if HWY_TARGET == HWY_SCALAR
    for (std::int8_t& code : group->codes) code = levels[static_cast<std::uint8_t>(code)];
#else
    const hn::Full128<std::int8_t> tag;
    std::int8_t* codes = group->codes.data();
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, levels.data()), hn::LoadU(tag, codes)), tag, codes);
#endif
  }
}

void expand_groups(const Group* groups, std::size_t count, float* out) {
  const hn::CappedTag<float, group_values> tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  const hn::Rebind<std::int8_t, decltype(tag)> bytes;
  for (const Group* group = groups; group != groups + count; ++group, out += group_values) {
    const auto scale = hn::Set(tag, group->scale);
    const auto offset = hn::Set(tag, group->offset);
    for (std::size_t at = 0; at < group_values; at += hn::Lanes(tag)) {
      const auto codes = hn::ConvertTo(tag, hn::PromoteTo(integers, hn::LoadU(bytes, group->codes.data() + at)));
      hn::StoreU(hn::Add(hn::Mul(scale, codes), offset), tag, out + at);
    }
  }
}

void expand_byte_blocks(const std::uint8_t* blocks, std::size_t block_bytes, std::size_t count, float* out) {
  constexpr std::size_t values = 2 * group_values;
  const hn::CappedTag<float, group_values> tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  const hn::Rebind<std::int8_t, decltype(tag)> bytes;
  for (; count > 0; --count, blocks += block_bytes, out += values) {
    std::uint16_t half = 0;
    hwy::CopyBytes<sizeof half>(blocks, &half);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // Below AVX2, Highway 1.0 would turn infinity and NaN into finite numbers.
    const hn::Rebind<hwy::float16_t, decltype(tag)> halves;
    const auto scale = hn::PromoteTo(tag, hn::BitCast(halves, hn::Set(hn::RebindToUnsigned<decltype(halves)>(), half)));
#else
    const auto scale = hn::Set(tag, f16_to_float(half));
#endif
    const auto* codes = reinterpret_cast<const std::int8_t*>(blocks + block_bytes - values);
#pragma GCC unroll 4
    for (std::size_t at = 0; at < values; at += hn::Lanes(tag))
      hn::StoreU(hn::Mul(scale, hn::ConvertTo(tag, hn::PromoteTo(integers, hn::LoadU(bytes, codes + at)))), tag,
                 out + at);
  }
}

}  // namespace lens::gguf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::gguf {

HWY_EXPORT(look_up_codes);
HWY_EXPORT(expand_groups);
HWY_EXPORT(expand_byte_blocks);

void look_up(const Levels& levels, Group* groups, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_codes)(levels, groups, count);
}

void expand(const Group* groups, std::size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(expand_groups)(groups, count, out);
}

void expand_bytes(const std::uint8_t* blocks, std::size_t block_bytes, std::size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(expand_byte_blocks)(blocks, block_bytes, count, out);
}

}  // namespace lens::gguf
#endif
