// What _METADATA says about the tree that was saved.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/source.hpp>

namespace orbax {

struct Leaf {
  std::string path;
  std::string type = {};       // of the handler that saved it
  bool is_aggregated = false;  // into the msgpack file of early releases

  // Other handlers store what they like, where they like.
  [[nodiscard]] bool is_array() const { return type == "jax.Array" || type == "np.ndarray" || type == "scalar"; }
};

struct Tree {
  std::vector<Leaf> leaves = {};          // without text, None and empty containers
  std::vector<std::string> strings = {};  // the paths of the text
  std::optional<bool> uses_ocdbt = {};
  bool uses_zarr3 = false;
  bool stores_every_chunk = false;  // even one that holds only the fill value
};

Tree read_tree(const lens::Source& file);

}  // namespace orbax
