// Floating-point types of less than a byte.
#pragma once

#include <lens/sdk/format.hpp>

namespace small_floats {

// E2M1, two values to a byte with the first in the low nibble. Decodes to F32.
lens::Encoding f4();

}  // namespace small_floats
