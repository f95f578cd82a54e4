// Turns the arrays of one store into tensors.
#pragma once

#include "formats/orbax/reading.hpp"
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
  std::optional<Fault> unfinished;
};

void add_arrays(const std::vector<WantedArray>& wanted, const Store& store, const ArraySettings& settings,
                Reading& reading);

}  // namespace orbax
