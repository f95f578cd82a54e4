#pragma once

#include <lens/sdk/format.hpp>

namespace npy {

// What np.save writes, once or several times in a row.
void describe_arrays(const lens::Source& file, lens::Catalog& catalog);

// What np.savez and np.savez_compressed write.
void describe_archive(const lens::Source& file, lens::Catalog& catalog);

}  // namespace npy
