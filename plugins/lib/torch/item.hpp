// A torch.save archive of one tensor, such as an item of a distributed checkpoint.
#pragma once

#include <lens/sdk/format.hpp>

#include "lib/torch/dtypes.hpp"

namespace torch {

struct Item {
  const ElementType* type;
  lens::Shape shape;
  // In the item's source, with its byte order and the position of its CRC-32: ready to be a `lens::Location`.
  lens::Storage storage;
  lens::Layout layout;
};

// Reads only the first few KiB, and only forwards, so `source` may be a compressed stream of unknown size.
// Verifies the pickle's CRC-32. LENS_UNSUPPORTED if the archive holds anything but one plain strided tensor.
Item read_item(const lens::Source& source);

}  // namespace torch
