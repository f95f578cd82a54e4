// One section of a checkpoint's config, and the sizes that it gives.
#pragma once

#include <set>

#include "lib/json_walk/json.hpp"
#include "table.hpp"

namespace lens::layout {

using json_walk::Json;
using Keys = std::map<std::string, std::string>;  // values by their whole keys, such as "text_config.hidden_size"

// "hidden_size = 64 and num_attention_heads = 4"
std::string spelled(const Keys& keys);

// One value that a formula may have.
struct Length {
  std::uint64_t value;
  Keys keys = {};
  std::set<std::string> assumptions = {};  // the sizes in it that the config does not state
  bool may_be_padded = false;

  [[nodiscard]] bool admits(std::uint64_t stored) const { return may_be_padded ? stored >= value : stored == value; }
};

// Empty where the config does not say.
using Lengths = std::vector<Length>;

class Settings {
 public:
  Settings(const Table& table, const Json& root) : table_(&table), sections_{{"", &root}} {}

  // Only the main tower takes the flags of the section around it.
  [[nodiscard]] Settings below(const Json& section, bool is_main) const;
  [[nodiscard]] const Json& json() const { return *sections_.back().second; }

  // Of an encoder and a decoder in one section, each takes its own keys before the common ones.
  void choose_side(std::string_view side) { side_ = side; }
  [[nodiscard]] const std::string& side() const { return side_; }
  // For a loader that does not build the class under `architectures`.
  void forget_class() { knows_class_ = false; }

  // For a GGUF, whose keys begin with its architecture. The table names them without it.
  void set_key_prefix(std::string prefix) { key_prefix_ = std::move(prefix); }
  // Takes each list for one number a layer, and reads this layer's.
  [[nodiscard]] Settings at_layer(std::uint64_t layer) const;

  // A key counts in this section and in those around it, if they agree. Adds what it has read to `keys`.
  [[nodiscard]] bool meets(const Conditions& conditions, Keys* keys = nullptr) const;

  [[nodiscard]] Lengths lengths(const Formula& formula) const;
  [[nodiscard]] Lengths size(const std::string& name) const;

  // What the config says about this one of `count` layers. Layers of different kinds may differ by design.
  [[nodiscard]] std::string kind_of_layer(std::uint64_t layer, std::uint64_t count) const;

 private:
  [[nodiscard]] bool meets(const Condition& condition, Keys* keys) const;
  [[nodiscard]] Lengths read_keys(const std::string& glob) const;
  [[nodiscard]] Lengths evaluate(const std::string& name) const;

  const Table* table_;
  std::vector<std::pair<std::string, const Json*>> sections_;  // from the root down, by their paths
  std::size_t first_with_flags_ = 0;
  std::string side_;
  std::string key_prefix_;
  std::uint64_t layer_ = unknown;
  bool knows_class_ = true;

  mutable std::map<std::string, Lengths> known_;
  mutable std::set<std::string> in_progress_;
};

}  // namespace lens::layout
