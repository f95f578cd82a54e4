// The JSON files of a model folder.
#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lens/positions.hpp>
#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>

#include "tokenizer.hpp"

namespace model_folder {

inline constexpr const char* pipeline_file = "model_index.json";
inline constexpr const char* modules_file = "modules.json";
inline constexpr const char* trainer_state_file = "trainer_state.json";

struct IndexEntry {
  std::string_view tensor;
  std::string_view shard;
};

// Its views point into its own members, so it can be moved but not copied.
struct Index {
  Index() = default;
  Index(Index&&) = default;

  [[nodiscard]] std::optional<std::size_t> position_of(std::string_view tensor) const {
    return positions.find(lens::quick_hash(tensor), [&](std::size_t i) { return entries[i].tensor == tensor; });
  }

  std::unique_ptr<std::pmr::monotonic_buffer_resource> names = std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::vector<IndexEntry> entries;  // each tensor once, in the order of the file
  lens::Positions positions;        // among the entries
  std::set<std::string, std::less<>> shard_names;
  bool has_metadata = false;
  std::optional<lens::Finding> fault;
};

bool begins_like_an_index(std::string_view head);

// Damage is returned, beside whatever could be read.
Index read_index(const lens::Source& source);

// A subfolder that a pipeline or a sentence transformer loads.
struct Component {
  std::string path;
  bool has_weights;
  std::string declared_in;

  auto operator<=>(const Component&) const = default;
};

// Becomes a `lens::Document`, once it is known which tensors it describes.
struct Declaration {
  std::string name;
  std::string file;
  std::string json;
};

// What one JSON file beside the weights says.
struct Document {
  std::map<std::string, std::string> metadata = {};  // JSON values by their keys
  std::vector<Declaration> declarations = {};
  std::vector<Component> components = {};
  std::string weights_file = {};  // that a config names in place of the usual one
  bool names_a_class = false;     // of transformers or diffusers
  Tokens tokens = {};
  std::optional<TokenizerSummary> tokenizer = {};  // of all the files together
  std::optional<lens::Finding> fault = {};
};

// Reads it as Python does. `name` says what to take from it.
Document read_document(const lens::Source& source, std::string_view name);

// All of a file that lies beside the weights.
std::string read_whole(const lens::Source& source);

// For an empty file, and for what a failed download leaves.
std::optional<lens::Finding> find_placeholder(const lens::Source& source, std::string_view bytes);

lens::Finding fault_in(const lens::Source& source, const char* rule, std::string key, std::string message);

}  // namespace model_folder
