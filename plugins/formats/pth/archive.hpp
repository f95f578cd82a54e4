#pragma once

#include <lens/sdk/format.hpp>

namespace pth {

// The ZIP format of torch.save, and TorchScript.
void describe_archive(const lens::Source& source, lens::Catalog& catalog);

}  // namespace pth
