// The JSON files of a model folder.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>

namespace model_folder {

inline constexpr const char* pipeline_file = "model_index.json";
inline constexpr const char* trainer_state_file = "trainer_state.json";

struct Promise {
  std::string tensor;
  std::string shard;
};

struct Index {
  std::vector<Promise> promises;  // each tensor once, in the order of the file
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
