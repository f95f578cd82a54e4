// The manifest and the B+tree nodes of TensorStore's OCDBT, a key-value store in a few large files.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/source.hpp>

namespace orbax {

struct DataPath {
  std::string path;        // from the checkpoint's folder
  std::size_t base_bytes;  // the start of it, from which the paths in a node of this file count
};

struct DataRange {
  std::shared_ptr<const DataPath> file = {};
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

struct NodeReference {
  DataRange range;
  unsigned height;
  std::string key_prefix = {};  // which the node leaves out of its keys
  // Its keys are from the first on, and below the second.
  std::string first_key = {};
  std::optional<std::string> end_key = {};
};

struct LeafEntry {
  std::string key;
  DataRange range = {};  // without a file, if the value is inline
  std::string inline_value = {};
};

struct Node {
  std::vector<NodeReference> children;
  std::vector<LeafEntry> entries;
};

// Bounds the memory and the time that one checkpoint's trees can take. Safe on any thread.
class TreeBudget {
 public:
  void spend(std::uint64_t bytes);

 private:
  std::atomic<std::uint64_t> spent_bytes_ = 0;
};

// Both verify the record's CRC-32C, and throw a Fault.
// The root of the latest version, unless that is empty. `base` is the path of the manifest's folder.
std::optional<NodeReference> read_manifest(const lens::Source& file, const std::string& base, TreeBudget& budget);
Node read_node(const lens::Source& file, const NodeReference& reference, TreeBudget& budget);

}  // namespace orbax
