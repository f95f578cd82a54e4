#include "types.hpp"

namespace lens::onnx {

Type type_of(std::uint64_t id) {
  static constexpr auto types = std::to_array<Type>({
      {},
      {LENS_F32, 4},
      {LENS_U8, 5},
      {LENS_I8, 5},
      {LENS_U16, 5},
      {LENS_I16, 5},
      {LENS_I32, 5},
      {LENS_I64, 7},
      {},  // strings
      {LENS_BOOL, 5},
      {LENS_F16, 5},
      {LENS_F64, 10},
      {LENS_U32, 11},
      {LENS_U64, 11},
      {LENS_C64, 4},
      {LENS_C128, 10},
      {LENS_BF16, 5},
      {LENS_F8_E4M3, 5},
      {LENS_F8_E4M3FNUZ, 5},
      {LENS_F8_E5M2, 5},
      {LENS_F8_E5M2FNUZ, 5},
      {LENS_U8, 5, 4, "U4"},
      {LENS_I8, 5, 4, "I4"},
      {LENS_F32, 5, 4, "F4"},
      {LENS_F8_E8M0, 5},
      {LENS_U8, 5, 2, "U2"},
      {LENS_I8, 5, 2, "I2"},
      {LENS_F32, 5, 6, "F6_E2M3"},
      {LENS_F32, 5, 6, "F6_E3M2"},
  });
  return id < types.size() ? types[id] : Type{};
}

std::uint64_t Type::raw_bytes(std::uint64_t count) const {
  return bits == 0 ? checked_multiply(count, traits(dtype).bytes) : checked_add(checked_multiply(count, bits), 7) / 8;
}

void Type::unpack(const unsigned char* bytes, std::uint64_t first_bit, std::size_t count, void* out) const {
  const int exponent_bits = std::string_view(name).ends_with("E3M2") ? 3 : 2;
  const int width = static_cast<int>(bits);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t at = first_bit + i * bits;
    const unsigned next = at % 8 + bits > 8 ? bytes[at / 8 + 1] : 0;
    const unsigned code = ((bytes[at / 8] | next << 8) >> at % 8) & ((1U << bits) - 1);
    if (dtype == LENS_F32) {
      static_cast<float*>(out)[i] =
          minifloat(code, exponent_bits, width - 1 - exponent_bits, (1 << (exponent_bits - 1)) - 1);
    } else {
      const bool is_negative = dtype == LENS_I8 && code >> (bits - 1) != 0;
      static_cast<unsigned char*>(out)[i] = static_cast<unsigned char>(is_negative ? code - (1U << bits) : code);
    }
  }
}

std::uint64_t count_of(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t length : shape) {
    if (__builtin_mul_overflow(count, length, &count)) count = UINT64_MAX;
  }
  return count;
}

}  // namespace lens::onnx
