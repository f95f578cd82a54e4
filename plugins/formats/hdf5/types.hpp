// HDF5's datatypes and attributes, in the library's process.
#pragma once

#include <hdf5.h>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// False for text and references, which are no tensors.
bool may_hold_numbers(hid_t type);

Type type_of(hid_t type);

// The strings of an attribute. None if it is absent, holds something else or cannot be read.
std::vector<std::string> texts_of(hid_t object, const char* attribute_name);

}  // namespace hdf5
