// Turns the arrays of one store into tensors.
#pragma once

#include "formats/orbax/store.hpp"
#include "formats/orbax/tree.hpp"

namespace orbax {

struct WantedArray {
  Leaf leaf;
  bool is_zarr3;
};

struct ArraySettings {
  std::string prefix;  // of the tensors' names
  bool may_omit_chunks;
  // If the save is unfinished: the fault that explains whatever is absent.
  const Fault* unfinished;
};

// What the items of a checkpoint add up to.
struct ChunkTotals {
  std::uint64_t all = 0;
  std::uint64_t filled = 0;
};

void add_arrays(const std::vector<WantedArray>& wanted, const Store& store, const ArraySettings& settings,
                lens::Catalog& catalog, Faults& faults, ChunkTotals& totals);

}  // namespace orbax
