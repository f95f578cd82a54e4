#include "formats/hdf5/types.hpp"

#include <fmt/core.h>

#include <array>

#include "formats/hdf5/handle.hpp"

namespace hdf5 {
namespace {

constexpr std::uint64_t max_attribute_bytes = 16 << 20;
constexpr std::size_t min_binary_bytes = 1024;

bool uses_all_bits(hid_t type) {
  const H5T_order_t order = H5Tget_order(type);
  return H5Tget_precision(type) == 8 * H5Tget_size(type) && H5Tget_offset(type) == 0 &&
         (order == H5T_ORDER_LE || order == H5T_ORDER_BE);
}

lens_dtype integer_dtype(hid_t type) {
  if (!uses_all_bits(type)) return 0;
  const char letter = H5Tget_sign(type) == H5T_SGN_NONE ? 'U' : 'I';
  return lens::dtype_named(fmt::format("{}{}", letter, H5Tget_precision(type))).value_or(0);
}

lens_dtype float_dtype(hid_t type) {
  struct Known {
    lens_dtype dtype;
    std::size_t exponent_bits;
    std::size_t mantissa_bits;
  };
  std::array<std::size_t, 5> fields{};
  auto& [sign_at, exponent_at, exponent_bits, mantissa_at, mantissa_bits] = fields;
  if (!uses_all_bits(type) || H5Tget_norm(type) != H5T_NORM_IMPLIED ||
      H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &mantissa_at, &mantissa_bits) < 0) {
    return 0;
  }
  for (const auto [dtype, exponent, mantissa] :
       {Known{LENS_F16, 5, 10}, Known{LENS_BF16, 8, 7}, Known{LENS_F32, 8, 23}, Known{LENS_F64, 11, 52}}) {
    if (fields == std::array<std::size_t, 5>{exponent + mantissa, mantissa, exponent, 0, mantissa} &&
        H5Tget_size(type) == lens::traits(dtype).bytes && H5Tget_ebias(type) == (1U << (exponent - 1)) - 1) {
      return dtype;
    }
  }
  return 0;
}

bool has_members(hid_t type, const char* first, const char* second) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, first) == 0 && H5Tget_member_index(type, second) == 1;
}

// h5py stores booleans as an enumeration.
lens_dtype enum_dtype(hid_t type) {
  if (H5Tget_size(type) == 1 && has_members(type, "FALSE", "TRUE")) return LENS_BOOL;
  const Handle base(H5Tget_super(type));
  return H5Tget_size(base.id()) == H5Tget_size(type) ? integer_dtype(base.id()) : 0;
}

// And complex numbers as a record.
lens_dtype record_dtype(hid_t type) {
  if (!has_members(type, "r", "i") && !has_members(type, "real", "imag")) return 0;
  const Handle real(H5Tget_member_type(type, 0));
  const Handle imaginary(H5Tget_member_type(type, 1));
  const std::size_t half = H5Tget_size(real.id());
  if (H5Tget_class(real.id()) != H5T_FLOAT || H5Tequal(real.id(), imaginary.id()) <= 0 ||
      H5Tget_member_offset(type, 0) != 0 || H5Tget_member_offset(type, 1) != half || H5Tget_size(type) != 2 * half) {
    return 0;
  }
  const lens_dtype part = float_dtype(real.id());
  if (part != LENS_F32 && part != LENS_F64) return 0;
  return part == LENS_F32 ? LENS_C64 : LENS_C128;
}

std::pair<lens_dtype, const char*> dtype_and_class(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER: return {integer_dtype(type), "integer"};
    case H5T_FLOAT: return {float_dtype(type), "float"};
    case H5T_ENUM: return {enum_dtype(type), "enum"};
    case H5T_COMPOUND: return {record_dtype(type), "compound"};
    case H5T_OPAQUE: return {0, "opaque"};
    case H5T_BITFIELD: return {0, "bitfield"};
    case H5T_ARRAY: return {0, "array"};
    case H5T_VLEN: return {0, "variable-length"};
    default: return {0, "unknown"};
  }
}

}  // namespace

bool may_hold_numbers(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  return kind != H5T_STRING && kind != H5T_REFERENCE;
}

bool is_binary_string(hid_t dataset, hid_t type, hid_t space) {
  const std::size_t width = H5Tget_size(type);
  if (H5Tget_class(type) != H5T_STRING || width < min_binary_bytes || H5Sget_simple_extent_npoints(space) <= 0)
    return false;
  if (width > max_attribute_bytes) return true;
  const std::array<hsize_t, H5S_MAX_RANK> first{};
  const Handle one(H5Screate(H5S_SCALAR));
  if (H5Sget_simple_extent_ndims(space) > 0) H5Sselect_elements(space, H5S_SELECT_SET, 1, first.data());
  std::string bytes(width, '\0');
  if (H5Dread(dataset, type, one.id(), space, H5P_DEFAULT, bytes.data()) < 0) return true;
  return std::ranges::any_of(bytes, [](char byte) { return byte > 0 && byte < '\a'; });
}

Type type_of(hid_t type) {
  const auto [dtype, name] = dtype_and_class(type);
  return {dtype, name, H5Tget_size(type), dtype != 0 && H5Tget_order(type) == H5T_ORDER_BE,
          H5Tget_class(type) == H5T_OPAQUE};
}

std::vector<std::string> texts_of(hid_t object, const char* attribute_name) {
  if (H5Aexists(object, attribute_name) <= 0) return {};
  const Handle attribute(H5Aopen(object, attribute_name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute.id()));
  const Handle space(H5Aget_space(attribute.id()));
  const auto count = static_cast<std::uint64_t>(H5Sget_simple_extent_npoints(space.id()));
  const std::size_t width = H5Tget_size(type.id());
  if (H5Tget_class(type.id()) != H5T_STRING || count == 0 || width == 0 || count > max_attribute_bytes / width)
    return {};

  std::vector<std::string> texts;
  if (H5Tis_variable_str(type.id()) > 0) {
    std::vector<char*> pointers(count);
    if (H5Aread(attribute.id(), type.id(), static_cast<void*>(pointers.data())) < 0) return {};
    for (char* text : pointers) {
      texts.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  std::string all(count * width, '\0');
  if (H5Aread(attribute.id(), type.id(), all.data()) < 0) return {};
  for (std::size_t at = 0; at < all.size(); at += width) texts.emplace_back(&all[at], strnlen(&all[at], width));
  return texts;
}

}  // namespace hdf5
