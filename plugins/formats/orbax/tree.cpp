#include "formats/orbax/tree.hpp"

#include <set>

#include <lens/sdk/tensor.hpp>

#include "formats/orbax/json.hpp"

namespace orbax {
namespace {

std::string path_of(const Json& entry) {
  std::string path;
  const char* separator = "";
  for (const Json& level : list_in(entry, "key_metadata")) {
    const Json& key = require(level, "key");
    path.append(std::exchange(separator, "."))
        .append(key.integer() ? std::to_string(*key.integer()) : std::string(key.text()));
  }
  return path;
}

}  // namespace

Tree read_tree(const lens::Source& file) {
  const Json metadata = read_object(file);
  Tree tree{.uses_zarr3 = flag_in(metadata, "use_zarr3", false),
            .stores_every_chunk = flag_in(metadata, "store_array_data_equal_to_fill_value", false)};
  if (metadata["use_ocdbt"]) tree.uses_ocdbt = flag_in(metadata, "use_ocdbt", false);
  const Json& entries = require(metadata, "tree_metadata");
  if (entries.type() != json_walk::Type::object) throw lens::damaged("the metadata's 'tree_metadata' is not an object");
  std::set<std::string> paths;
  for (const Json& entry : entries.members()) {
    const Json& value = require(entry, "value_metadata");
    Leaf leaf{path_of(entry), text_in(value, "value_type"), flag_in(value, "skip_deserialize", false)};
    if (leaf.type == "string" && !leaf.is_aggregated) tree.strings.push_back(leaf.path);
    if (lens::has_word("None Dict List Tuple NamedTuple string placeholder", leaf.type)) continue;
    if (leaf.is_aggregated && !leaf.is_array()) continue;
    if (!paths.insert(leaf.path).second)
      throw lens::damaged("two leaves of the tree are stored as '" + leaf.path + "'");
    tree.leaves.push_back(std::move(leaf));
  }
  return tree;
}

}  // namespace orbax
