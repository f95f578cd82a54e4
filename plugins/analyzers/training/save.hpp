// The saves in a checkpoint. There are several if one trainer has another write a subfolder, as DeepSpeed's.
#pragma once

#include <bitset>

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include <lens/sdk/analyzer.hpp>

#include "lib/json_walk/json.hpp"
#include "lib/trainers/trainers.hpp"

namespace lens::training {

using json_walk::Json;
using trainers::Places;
using trainers::Trainer;

// See `document_name::state`.
struct State {
  std::string path;  // of its file, from the checkpoint's folder
  std::string_view file;
  Json json;
  std::unordered_map<std::string_view, const Json*> values = {};

  // Absent if it has no such key.
  const Json& operator[](const std::string& key) const;
};

struct Number {
  double value;
  std::string path;
};

inline bool is_rank_file(std::string_view path) { return path.find("rank") != path.npos; }

class Contents;

class Save {
 public:
  Save(const Contents& contents, std::string folder, const Trainer& row)
      : trainer(&row), contents_(&contents), folder_(std::move(folder)) {}

  // From the checkpoint's folder, with its slash.
  [[nodiscard]] const std::string& folder() const { return folder_; }
  // The last segment of the folder or the file that is the save.
  [[nodiscard]] std::string name() const;
  // For a finding, of a path from the checkpoint's folder.
  [[nodiscard]] std::string file_of(std::string_view path) const;

  [[nodiscard]] bool has(const Places& places) const;
  // Its files that match, from its own folder.
  [[nodiscard]] std::vector<std::string_view> files(std::string_view glob) const;
  // The rank files that lack a key which their fellows have.
  [[nodiscard]] std::vector<std::string> ranks_without(const trainers::Place& place) const;
  // All that the first place with a number has. True is 1.
  [[nodiscard]] std::vector<Number> numbers(const Places& places) const;
  [[nodiscard]] std::optional<double> number(const Places& places) const;

  const Trainer* trainer;
  // These lie in its folder, and in no other save below it.
  std::vector<const State*> states;
  std::vector<Number> step_counts;  // that an optimizer keeps as tensors
  bool has_save_below = false;

 private:
  template <class Take>
  void for_each_key(const trainers::Place& place, Take take) const;

  const Contents* contents_;
  std::string folder_;
};

class Contents {
 public:
  Contents(const Checkpoint& checkpoint, const trainers::Table& table);
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  // From the checkpoint's folder, of a source's name.
  [[nodiscard]] std::string path_of(std::string_view file) const;

  const Checkpoint& checkpoint;
  std::vector<Member> members;     // only if there is optimizer state, which is held against them
  std::bitset<256> initials;       // of the tensors' names, which rule out most keys
  std::vector<std::string> files;  // sorted
  std::deque<State> states;
  std::vector<Save> saves;  // the first is the checkpoint as a whole, whose trainer may have no name

 private:
  void find_saves(const trainers::Table& table);
  Save& owner_of(std::string_view path);
};

}  // namespace lens::training
