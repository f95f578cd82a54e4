#pragma once

#include <optional>
#include <string>

#include "formats/orbax/json.hpp"

namespace orbax {

struct ElementType {
  lens_dtype dtype = 0;  // 0 if lens cannot decode it
  std::string name = {};
  std::uint64_t stored_bytes = 0;
  std::optional<lens::Encoding> encoding = std::nullopt;
};

// By its name in zarr 3, or in zarr 2 without the mark of its byte order.
ElementType element_type(std::string_view name);

// Also if it is null.
bool is_zero(const Json& value);

// One little-endian element. LENS_UNSUPPORTED for a value that lens cannot encode.
std::string fill_element(const ElementType& type, const Json& fill_value);

}  // namespace orbax
