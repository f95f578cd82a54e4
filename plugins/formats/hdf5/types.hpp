// HDF5's datatypes and attributes, in the library's process.
#pragma once

#include <hdf5.h>

#include "formats/hdf5/object.hpp"

namespace hdf5 {

// False for text and references, which are no tensors.
bool may_hold_numbers(hid_t type);

// Whether the dataset's first string is long and not text, as a pickle that was stored as `np.bytes_` is. Changes the
// selection of `space`.
bool is_binary_string(hid_t dataset, hid_t type, hid_t space);

Type type_of(hid_t type);

// The strings of an attribute. None if it is absent, holds something else or cannot be read.
std::vector<std::string> texts_of(hid_t object, const char* attribute_name);

}  // namespace hdf5
