// What it means that chunks of an array are not stored.
#pragma once

#include "formats/orbax/zarr.hpp"

namespace orbax {

enum class Absence { fill_value, undecided, loss };

// For a save that does not promise to store every chunk. `is_whole` if the array has none at all.
Absence judge_absence(std::string_view name, const ZarrArray& array, bool is_whole);

}  // namespace orbax
