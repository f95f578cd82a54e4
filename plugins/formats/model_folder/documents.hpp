// The JSON files of a model folder.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>

namespace model_folder {

inline constexpr const char* pipeline_file = "model_index.json";
inline constexpr const char* trainer_state_file = "trainer_state.json";

struct Promise {
  std::string tensor;
  std::string_view shard;
};

// Its views point into its own members, so it can be moved but not copied.
struct Index {
  Index() = default;
  Index(Index&&) = default;

  std::deque<Promise> promises;                                 // each tensor once, in the order of the file
  std::unordered_map<std::string_view, std::size_t> positions;  // among the promises, by tensor
  std::set<std::string, std::less<>> shard_names;
  std::optional<lens::Finding> fault;
};

bool begins_like_an_index(std::string_view head);

// Damage is returned, beside whatever could be read.
Index read_index(const lens::Source& source);

struct Pipeline {
  std::vector<std::string> components;  // those that have weights
  std::optional<lens::Finding> fault;
};

Pipeline read_pipeline(const lens::Source& model_index);

// The keys and JSON values of the top-level scalars that describe the architecture.
std::vector<std::pair<std::string, std::string>> read_architecture(const lens::Source& config);

// The same for the epoch and the step in the state of transformers' Trainer.
std::vector<std::pair<std::string, std::string>> read_progress(const lens::Source& trainer_state);

}  // namespace model_folder
