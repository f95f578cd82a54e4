// The checks that every format's description gets, so that no reader has to trust it.
#pragma once

#include "catalog/open_files.hpp"

namespace lens::core {

// Afterwards each stored tensor has a size that cannot overflow, and is covered exactly once by non-empty pieces whose
// storages lie within their files. The others are lost or undecodable, with a finding for the lost. Finds tied tensors.
void validate(Checkpoint& checkpoint, unsigned workers);

// Locates the piece's storage, and throws unless the piece lies within it.
void check_piece_bounds(const Tensor& tensor, const Piece& piece);

// Marks a tensor that could not be read, with a finding if it is damaged and a failure of the checkpoint if reading
// failed. Rethrows an error that concerns more than this tensor.
void record_unreadable(Checkpoint& checkpoint, Tensor& tensor, const Error& error, const Storage* storage,
                       FindingGroups& findings);

// Whether its format found more than information.
bool is_damaged(const Checkpoint& checkpoint);

}  // namespace lens::core
