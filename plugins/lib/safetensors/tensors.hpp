// From a header's entries to the catalog's tensors.
#pragma once

#include <optional>
#include <string_view>

#include "header.hpp"

namespace safetensors {

// Nothing for a name that the format did not have when this was written.
std::optional<unsigned> bits_per_value(std::string_view dtype);

// Everything but the pieces: name, shape, dtype, encoding, and whether it is stored, lost or undecodable.
lens::TensorSpec tensor_of(const Entry& entry);

// Where the bytes of an entry that is not lost lie.
lens::Storage storage_of(const lens::Source& source, const Header& header, const Entry& entry);

}  // namespace safetensors
