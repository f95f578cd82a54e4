#include "tensors.hpp"

#include <fmt/core.h>

#include "lib/small_floats/small_floats.hpp"

namespace safetensors {
namespace {

// The SDK spells dtypes as this format does, and has two more.
std::optional<lens_dtype> plain_dtype(std::string_view name) {
  return name == "C32" || name == "C128" ? std::nullopt : lens::dtype_named(name);
}

bool is_f6(std::string_view name) { return name == "F6_E2M3" || name == "F6_E3M2"; }

}  // namespace

std::optional<unsigned> bits_per_value(std::string_view dtype) {
  if (const auto plain = plain_dtype(dtype)) return static_cast<unsigned>(8 * lens::traits(*plain).bytes);
  if (dtype == "F4") return 4;
  if (is_f6(dtype)) return 6;
  return std::nullopt;
}

lens::TensorSpec tensor_of(const Entry& entry) {
  lens::TensorSpec tensor{.name = entry.name, .shape = entry.shape, .dtype_name = entry.dtype};
  if (const auto plain = plain_dtype(entry.dtype)) {
    tensor.dtype = *plain;
  } else if (entry.dtype == "F4") {
    tensor.dtype = LENS_F32;
    tensor.encoding = small_floats::f4();
  } else {
    tensor.state = LENS_TENSOR_UNDECODABLE;
    tensor.note = is_f6(entry.dtype)
                      ? fmt::format("safetensors does not specify the order of the bits of {}", entry.dtype)
                      : fmt::format("the dtype '{}' is not one that this version of lens knows", entry.dtype);
  }
  if (entry.is_lost) tensor.state = LENS_TENSOR_LOST;
  return tensor;
}

lens::Storage storage_of(const lens::Source& source, const Header& header, const Entry& entry) {
  return {source, lens::checked_add(header.data_offset, entry.begin), entry.end - entry.begin};
}

}  // namespace safetensors
