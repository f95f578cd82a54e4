// HDF5 stores all that is written, even zeros. So what has no place in the file was never written.
#pragma once

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// How many values the dataset lacks. 0 also if its fill value may stand for them, as in a log with room to spare.
std::uint64_t lost_values(std::string_view path, const Dataset& dataset);

}  // namespace hdf5
