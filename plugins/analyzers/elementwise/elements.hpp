// The elements of a block: one at a time and exactly, or all at once for the vector loops.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "kernels.hpp"
#include "lib/pair_stats/float_format.hpp"
#include "lib/pair_stats/pair_stats.hpp"

namespace lens::elementwise {

// The requests and results that this analyzer shares with the commands.
using namespace pair_stats;

inline bool is_complex(lens_dtype dtype) { return traits(dtype).kind == Kind::complex; }
inline bool is_integer(lens_dtype dtype) { return traits(dtype).kind != Kind::floating && !is_complex(dtype); }
inline bool fits_in_float(lens_dtype dtype) { return dtype == LENS_F32 || traits(dtype).bytes <= 2; }

// For a dtype that `fits_in_float`.
inline Operand as_floats(const Block& block) {
  if (block.dtype() == LENS_BF16) return {block.raw<std::uint16_t>().data(), Operand::Type::bf16};
  return {block.dtype() == LENS_F32 ? block.raw<float>().data() : block.floats().data(), Operand::Type::f32};
}

inline Value value_at(const Block& block, std::size_t i) {
  const lens_dtype dtype = block.dtype();
  const auto value = [dtype](auto real, double imaginary = 0) { return Value{Wide(real), imaginary, dtype}; };
  switch (dtype) {
    case LENS_U32: return value(block.raw<std::uint32_t>()[i]);
    case LENS_I32: return value(block.raw<std::int32_t>()[i]);
    case LENS_U64: return value(block.raw<std::uint64_t>()[i]);
    case LENS_I64: return value(block.raw<std::int64_t>()[i]);
    case LENS_F32: return value(block.raw<float>()[i]);
    case LENS_F64: return value(block.raw<double>()[i]);
    case LENS_C32:
      return value(f16_to_float(block.raw<std::uint16_t>()[2 * i]),
                   f16_to_float(block.raw<std::uint16_t>()[2 * i + 1]));
    case LENS_C64: return value(block.raw<float>()[2 * i], block.raw<float>()[2 * i + 1]);
    case LENS_C128: return value(block.raw<double>()[2 * i], block.raw<double>()[2 * i + 1]);
    default:
      return value(pattern_value(
          dtype, traits(dtype).bytes == 2 ? block.raw<std::uint16_t>()[i] : block.raw<std::uint8_t>()[i]));
  }
}

}  // namespace lens::elementwise
