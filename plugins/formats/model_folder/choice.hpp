// Sorts a folder's weight files into sets of copies, in the order in which loaders try them. Only names are asked.
#pragma once

#include <string>
#include <vector>

#include <lens/sdk/file_type.hpp>

namespace model_folder {

// Files that together may be one set of weights.
struct Candidate {
  enum class Kind { index, single, numbered };

  Kind kind;
  std::vector<std::string> files;  // one, unless they are numbered shards or files that the first leads to
  std::string stem = {};           // "pytorch_model"
  std::string variant = {};        // "fp16"
  std::string extension = {};      // "bin"
  bool holds_arrays = false;
  bool is_foreign = false;  // an export, before which any other copy comes

  [[nodiscard]] const std::string& file() const { return files.front(); }
  [[nodiscard]] bool is_onnx() const { return extension == "onnx"; }
};

// The order in which files count as the folder's model.
enum class Priority {
  loaders_name,  // "model.safetensors"
  adapter,
  indexed,
  own_name,
  attachment,  // what goes with a model: llama.cpp's image encoder, TRL's value head, accelerate's second model
  arrays,      // pickles and NumPy files. Beside a model, they usually hold its statistics or its training history.
  trainer_state
};

// One thing in several formats or precisions. A loader takes the first.
struct Copies {
  Priority priority;
  std::string subject;  // "model", for "model.fp16.safetensors" and "pytorch_model.bin" alike
  std::vector<Candidate> candidates;
};

Candidate candidate_of(const std::string& file, lens::FileTypes types);

// By their priority.
std::vector<Copies> sort_into_copies(const std::vector<std::string>& files, lens::FileTypes types);

// Under a name that a loader looks for, or with an index.
bool has_model_for_a_loader(const std::vector<std::string>& files, lens::FileTypes types);

// Whether transformers or diffusers looks for a model under this name.
bool has_hub_name(const Candidate& candidate);

bool is_torch_or_safetensors(const Candidate& candidate);

// Whether, beside `model`, it can only be that model converted for another runtime.
bool is_export_of(const Candidate& model, const Copies& other);

// Keras's map of sharded weights. Its own format reads it, and the files that it names.
bool is_keras_map(std::string_view file);

}  // namespace model_folder
