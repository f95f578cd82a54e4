// The rule that picks one checkpoint among the files of a folder. docs/formats/folders.md states it for users.
#pragma once

#include <string>
#include <vector>

namespace model_folder {

// Files that together may be one checkpoint.
struct Candidate {
  enum class Kind { index, single, numbered };

  Kind kind;
  std::vector<std::string> files;  // one, unless they are numbered shards or files that the first leads to
  std::string stem = {};           // "model"
  std::string variant = {};        // "fp16"
  std::string extension = {};      // "safetensors"
};

// The best first.
std::vector<Candidate> rank_candidates(const std::vector<std::string>& files);

// Whether the rule has a reason to prefer `best` to the candidate that follows it.
bool clearly_beats(const Candidate& best, const Candidate& next);

// Downloads are often limited to "*.json" and one format or variant, which leaves the other indexes without shards.
bool may_stand_in_for(const Candidate& other, const Candidate& index);

// Keras's map of sharded weights. Its own format reads it, and the files that it names.
bool is_keras_map(std::string_view file);

// Pickles and NumPy files. Beside a model, they usually hold its statistics or its training history.
bool is_sideline(std::string_view file);

// What a trainer saves beside the model: "optimizer.pt", "training_args.bin".
bool is_trainer_state(const std::string& file);

}  // namespace model_folder
