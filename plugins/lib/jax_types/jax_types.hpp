// The element types of NumPy and ml_dtypes, by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <lens/sdk/format.hpp>

namespace jax_types {

struct ElementType {
  lens_dtype dtype = 0;  // 0 if lens cannot decode it
  std::string name = {};
  std::uint64_t stored_bytes = 0;
  std::optional<lens::Encoding> encoding = std::nullopt;
};

// By its name, as in Flax and zarr 3, or by its code without the mark of its byte order, as in zarr 2.
ElementType element_type(std::string_view name);

}  // namespace jax_types
