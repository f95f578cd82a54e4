// Decides what each weight file of one folder is to the checkpoint, and reads the parts.
#pragma once

#include "companions.hpp"
#include "shards.hpp"

namespace model_folder {

// What a folder, or all below it, has turned out to hold.
struct Summary {
  bool model = false;
  bool trainer_state = false;
  bool rank_files = false;
  bool unknown_files = false;
  Loaded loaded = {};  // of the folder itself

  [[nodiscard]] bool any() const { return model || trainer_state; }
  void operator|=(const Summary& other) {
    model |= other.model;
    trainer_state |= other.trainer_state;
    rank_files |= other.rank_files;
    unknown_files |= other.unknown_files;
  }
};

struct WeightsPlan {
  Place place;
  std::string declared_file = {};  // that the config names
  bool has_model = false;          // another format has read it, so these are only its further parts
  bool is_target = false;          // there, files with an equal claim to be the model are separate checkpoints
  bool names_a_class = false;      // the config does, of transformers or diffusers
};

Summary add_weights(Folder& folder, const WeightsPlan& plan);

// Reads those of the files left that some format recognises, such as "head.weights". None counts as the model.
void add_odd_names(Folder& folder, const Place& place);

// Whether any file that is left could hold weights, for all that its name says.
bool has_unknown_files(const Folder& folder);

}  // namespace model_folder
