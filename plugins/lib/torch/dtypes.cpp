#include "lib/torch/dtypes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <lens/sdk/dtype.hpp>
#include <lens/sdk/error.hpp>

namespace torch {
namespace {

constexpr auto types = std::to_array<ElementType>({
    {"float32", "FloatStorage", LENS_F32},
    {"bfloat16", "BFloat16Storage", LENS_BF16},
    {"float16", "HalfStorage", LENS_F16},
    {"float64", "DoubleStorage", LENS_F64},
    {"int64", "LongStorage", LENS_I64},
    {"int32", "IntStorage", LENS_I32},
    {"int16", "ShortStorage", LENS_I16},
    {"int8", "CharStorage", LENS_I8},
    {"uint8", "ByteStorage", LENS_U8},
    {"bool", "BoolStorage", LENS_BOOL},
    {"complex64", "ComplexFloatStorage", LENS_C64},
    {"complex128", "ComplexDoubleStorage", LENS_C128},
    {"complex32", "", LENS_C32},
    {"uint16", "", LENS_U16},
    {"uint32", "", LENS_U32},
    {"uint64", "", LENS_U64},
    {"float8_e4m3fn", "", LENS_F8_E4M3},
    {"float8_e5m2", "", LENS_F8_E5M2},
    {"float8_e4m3fnuz", "", LENS_F8_E4M3FNUZ},
    {"float8_e5m2fnuz", "", LENS_F8_E5M2FNUZ},
    {"float8_e8m0fnu", "", LENS_F8_E8M0},
    {"float4_e2m1fn_x2", "", LENS_U8, Coding::float4, "F4", 2},
    {"qint8", "QInt8Storage", LENS_I8, Coding::quantized, "QINT8"},
    {"quint8", "QUInt8Storage", LENS_U8, Coding::quantized, "QUINT8"},
    {"qint32", "QInt32Storage", LENS_I32, Coding::quantized, "QINT32"},
    {"quint4x2", "QUInt4x2Storage", LENS_U8, Coding::quantized, "QUINT4X2", 2},
    {"quint2x4", "QUInt2x4Storage", LENS_U8, Coding::quantized, "QUINT2X4", 4},
    // Torch gives these bits no meaning, so they are measured as unsigned integers.
    {"bits8", "", LENS_U8, Coding::plain, "BITS8"},
    {"bits16", "", LENS_U16, Coding::plain, "BITS16"},
    {"bits1x8", "", LENS_U8, Coding::plain, "BITS1X8"},
    {"bits2x4", "", LENS_U8, Coding::plain, "BITS2X4"},
    {"bits4x2", "", LENS_U8, Coding::plain, "BITS4X2"},
});

const ElementType* find(std::string_view ElementType::*field, std::string_view value) {
  const auto found = std::ranges::find(types, value, field);
  return value.empty() || found == types.end() ? nullptr : &*found;
}

template <class Value>
double read_as(std::string_view elements, std::size_t index) {
  Value value{};
  std::memcpy(&value, elements.data() + index * sizeof value, sizeof value);
  return static_cast<double>(value);
}

}  // namespace

std::uint64_t ElementType::bytes() const { return lens::traits(dtype).bytes; }

const ElementType* type_named(std::string_view name) { return find(&ElementType::name, name); }

const ElementType* type_of_storage(std::string_view class_name) {
  if (class_name == "UntypedStorage" || class_name == "_UntypedStorage") return type_named("uint8");
  return find(&ElementType::storage_class, class_name);
}

double value_at(std::string_view elements, lens_dtype dtype, std::size_t index) {
  switch (dtype) {
    case LENS_F64: return read_as<double>(elements, index);
    case LENS_F32: return read_as<float>(elements, index);
    case LENS_I64: return read_as<std::int64_t>(elements, index);
    case LENS_I32: return read_as<std::int32_t>(elements, index);
    default: break;
  }
  const lens::DtypeTraits& traits = lens::traits(dtype);
  if (traits.bytes > 2) throw lens::unsupported(fmt::format("it is made from a tensor of {}", traits.name));
  const double bits =
      traits.bytes == 2 ? read_as<std::uint16_t>(elements, index) : read_as<std::uint8_t>(elements, index);
  return lens::pattern_value(dtype, static_cast<std::uint16_t>(bits));
}

}  // namespace torch
