#include "formats/orbax/tree.hpp"

#include <set>

#include <lens/sdk/tensor.hpp>

#include "formats/orbax/json.hpp"

namespace orbax {
namespace {

std::string path_of(const Json& entry) {
  std::string path;
  const char* separator = "";
  for (const Json& level : entry.list("key_metadata")) {
    path.append(std::exchange(separator, ".")).append(level.require("key").spelling);
  }
  return path;
}

}  // namespace

Tree read_tree(const lens::Source& file) {
  const Json metadata = read_object(file);
  Tree tree{.leaves = {},
            .uses_ocdbt = {},
            .uses_zarr3 = metadata.flag("use_zarr3", false),
            .stores_every_chunk = metadata.flag("store_array_data_equal_to_fill_value", false)};
  if (!metadata["use_ocdbt"].is_null()) tree.uses_ocdbt = metadata.flag("use_ocdbt", false);
  const Json& entries = metadata.require("tree_metadata");
  if (!entries.is_object()) throw lens::damaged("the metadata's 'tree_metadata' is not an object");
  std::set<std::string> paths;
  for (const Json& entry : entries.members) {
    const Json& value = entry.require("value_metadata");
    Leaf leaf{path_of(entry), value.text("value_type"), value.flag("skip_deserialize", false)};
    if (lens::has_word("None Dict List Tuple NamedTuple string placeholder", leaf.type)) continue;
    if (leaf.is_aggregated && !leaf.is_array()) continue;
    if (!paths.insert(leaf.path).second)
      throw lens::damaged("two leaves of the tree are stored as '" + leaf.path + "'");
    tree.leaves.push_back(std::move(leaf));
  }
  return tree;
}

}  // namespace orbax
