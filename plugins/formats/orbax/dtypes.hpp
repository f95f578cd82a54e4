#pragma once

#include <string>

#include "formats/orbax/json.hpp"
#include "lib/jax_types/jax_types.hpp"

namespace orbax {

using jax_types::element_type;
using jax_types::ElementType;

// Also if it is null.
bool is_zero(const Json& value);

// One little-endian element. LENS_UNSUPPORTED for a value that lens cannot encode.
std::string fill_element(const ElementType& type, const Json& fill_value);

}  // namespace orbax
