#include "kernels.hpp"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/integer_codes/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::integer::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Each of these takes whole vectors from `at` on, and returns where it stopped.
template <class Tag>
HWY_INLINE std::size_t spread_nibbles(Tag tag, const std::uint8_t* stream, std::size_t at, std::size_t end,
                                      std::uint8_t* out) {
  for (; at + hn::Lanes(tag) <= end; at += hn::Lanes(tag)) {
    const auto bytes = hn::PromoteTo(tag, hn::LoadU(hn::Rebind<std::uint8_t, Tag>(), stream + at));
    const auto pairs = hn::And(hn::Or(bytes, hn::ShiftLeft<4>(bytes)), hn::Set(tag, 0x0F0F));
    hn::StoreU(pairs, tag, reinterpret_cast<std::uint16_t*>(out) + at);
  }
  return at;
}

template <class Tag>
HWY_INLINE std::size_t scale_run(Tag tag, Codes codes, Factor factor, std::size_t at, std::size_t end, float* out) {
  const hn::RebindToSigned<Tag> integers;
  for (; at + hn::Lanes(tag) <= end; at += hn::Lanes(tag)) {
    const auto bytes = hn::PromoteTo(integers, hn::LoadU(hn::Rebind<std::uint8_t, Tag>(), codes.bytes + at));
    const auto field = hn::And(hn::ShiftRightSame(bytes, codes.shift), hn::Set(integers, codes.mask));
    const auto code = hn::ConvertTo(tag, hn::Xor(field, hn::Set(integers, codes.flip)));
    hn::StoreU(hn::Mul(hn::Sub(code, hn::Set(tag, factor.zero_point)), hn::Set(tag, factor.scale)), tag, out + at);
  }
  return at;
}

std::size_t unpack_nibbles(const std::uint8_t* stream, std::size_t count, std::uint8_t* out) {
  return 2 * spread_nibbles(hn::ScalableTag<std::uint16_t>(), stream, 0, count / 2, out);
}

void dequantize(Codes codes, const Factor* factors, std::size_t group_columns, std::size_t count, float* out) {
  for (std::size_t at = 0; at < count; ++factors) {
    const std::size_t end = std::min(count, at + group_columns);
    at = scale_run(hn::ScalableTag<float>(), codes, *factors, at, end, out);
    at = scale_run(hn::CappedTag<float, 1>(), codes, *factors, at, end, out);
  }
}

}  // namespace lens::integer::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::integer {
namespace {

using Pair = float __attribute__((vector_size(8)));
using Quad = float __attribute__((vector_size(16)));

template <class Vector>
Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

void store(Quad quad, float* to) { std::memcpy(to, &quad, sizeof quad); }

// Eight codes fill a whole number of bytes.
template <unsigned Bits>
std::size_t unpack_octets(const std::uint8_t* stream, std::span<std::uint8_t> out) {
  std::size_t at = 0;
  for (; at + 8 <= out.size(); at += 8, stream += Bits) {
    std::uint64_t octet = 0;
    std::memcpy(&octet, stream, Bits);
    // Halves, then quarters, then single codes move apart.
    const auto spread = [&octet](unsigned codes, std::uint64_t every) {
      const std::uint64_t low = every * ((std::uint64_t{1} << codes * Bits) - 1);
      octet = (octet & low) | (octet >> codes * Bits & low) << codes * 8;
    };
    spread(4, 1);
    spread(2, 0x0000'0001'0000'0001);
    spread(1, 0x0001'0001'0001'0001);
    std::memcpy(&out[at], &octet, sizeof octet);
  }
  return at;
}

}  // namespace

HWY_EXPORT(unpack_nibbles);
HWY_EXPORT(dequantize);

void unpack(const std::uint8_t* stream, unsigned bits, std::span<std::uint8_t> out) {
  static constexpr decltype(&unpack_octets<1>) by_width[] = {unpack_octets<1>, unpack_octets<2>, unpack_octets<3>,
                                                             unpack_octets<4>, unpack_octets<5>, unpack_octets<6>,
                                                             unpack_octets<7>, unpack_octets<8>};
  std::size_t at = bits == 4 ? HWY_DYNAMIC_DISPATCH(unpack_nibbles)(stream, out.size(), out.data())
                             : by_width[bits - 1](stream, out);
  for (; at < out.size(); ++at) {
    const std::size_t bit = at * bits;
    const unsigned window = stream[bit / 8] | stream[(bit + bits - 1) / 8] << 8;
    out[at] = static_cast<std::uint8_t>(window >> bit % 8 & ((1U << bits) - 1));
  }
}

void dequantize(Codes codes, const Factor* factors, std::size_t group_columns, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(dequantize)(codes, factors, group_columns, out.size(), out.data());
}

// One plain load per factor: a hardware gather of scales and another of zero points is slower.
void dequantize_shuffled(Codes codes, const Factor* factors, const std::int32_t* group_of, std::span<float> out) {
  constexpr Factor unchanged{1, 0};
  dequantize(codes, &unchanged, out.size(), out);
  const auto two_from = [&](std::size_t k) {
    return __builtin_shufflevector(load<Pair>(factors + group_of[k]), load<Pair>(factors + group_of[k + 1]), 0, 1, 2,
                                   3);
  };
  std::size_t k = 0;
  for (; k + 4 <= out.size(); k += 4) {
    const Quad low = two_from(k);
    const Quad high = two_from(k + 2);
    const Quad scales = __builtin_shufflevector(low, high, 0, 2, 4, 6);
    const Quad zero_points = __builtin_shufflevector(low, high, 1, 3, 5, 7);
    store((load<Quad>(&out[k]) - zero_points) * scales, &out[k]);
  }
  for (; k < out.size(); ++k) out[k] = (out[k] - factors[group_of[k]].zero_point) * factors[group_of[k]].scale;
}

// Each stage maps four values to half their sum less the opposite one.
void rotate(std::span<float> values, std::size_t size) {
  for (std::size_t at = 0; at < values.size(); at += 4) {
    const Quad quad = load<Quad>(&values[at]);
    const Quad opposite = __builtin_shufflevector(quad, quad, 3, 2, 1, 0);
    const Quad pairs = quad + opposite;
    store((pairs + __builtin_shufflevector(pairs, pairs, 1, 0, 3, 2)) * 0.5F - opposite, &values[at]);
  }
  for (std::size_t stride = 4; stride < size; stride *= 4) {
    for (std::size_t run = 0; run < values.size(); run += 4 * stride) {
      for (float* at = &values[run]; at < &values[run + stride]; at += 4) {
        const Quad a = load<Quad>(at);
        const Quad b = load<Quad>(at + stride);
        const Quad c = load<Quad>(at + 2 * stride);
        const Quad d = load<Quad>(at + 3 * stride);
        const Quad half_sum = ((a + d) + (b + c)) * 0.5F;
        store(half_sum - d, at);
        store(half_sum - c, at + stride);
        store(half_sum - b, at + 2 * stride);
        store(half_sum - a, at + 3 * stride);
      }
    }
  }
}

}  // namespace lens::integer
#endif
