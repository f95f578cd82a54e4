#include "formats/orbax/dtypes.hpp"

#include <algorithm>
#include <cstring>

namespace orbax {
namespace {

// zarr spells what JSON lacks as a string.
std::optional<double> real_of(const Json& value) {
  if (value.text() == "NaN") return NAN;
  if (value.text() == "Infinity") return INFINITY;
  if (value.text() == "-Infinity") return -INFINITY;
  return value.number();
}

std::optional<std::uint64_t> bits_of(lens_dtype dtype, const Json& fill_value) {
  const lens::Kind kind = lens::traits(dtype).kind;
  if (kind == lens::Kind::boolean) return fill_value.flag();
  if (kind == lens::Kind::unsigned_integer || kind == lens::Kind::signed_integer) return fill_value.integer();
  const auto value = real_of(fill_value);
  if (!value || kind == lens::Kind::complex) return std::nullopt;
  if (dtype == LENS_F64) return std::bit_cast<std::uint64_t>(*value);
  if (dtype == LENS_F32) return std::bit_cast<std::uint32_t>(static_cast<float>(*value));
  for (std::uint32_t bits = 0; bits >> (8 * lens::traits(dtype).bytes) == 0; ++bits) {
    const double candidate = lens::pattern_value(dtype, static_cast<std::uint16_t>(bits));
    if (std::isnan(*value) ? std::isnan(candidate) : candidate == *value) return bits;
  }
  return std::nullopt;
}

}  // namespace

bool is_zero(const Json& value) {
  if (!value.members().empty()) return std::ranges::all_of(value.members(), is_zero);
  return !value || value.flag() == false || value.number() == 0.0;
}

std::string fill_element(const ElementType& type, const Json& fill_value) {
  std::string bytes(type.stored_bytes, '\0');
  // E8M0 has no zero.
  if (is_zero(fill_value) && type.dtype != LENS_F8_E8M0) return bytes;
  const auto bits = type.encoding ? std::nullopt : bits_of(type.dtype, fill_value);
  if (!bits) throw lens::unsupported("a chunk stands for a fill value that lens cannot turn into " + type.name);
  std::memcpy(bytes.data(), &*bits, bytes.size());
  return bytes;
}

}  // namespace orbax
