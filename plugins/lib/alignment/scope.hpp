// Which checkpoints a step of a mapping is for.
#pragma once

#include <lens/sdk/config.hpp>

#include "alignment.hpp"

namespace lens::alignment {

// The tensors of one checkpoint, as the steps have left them.
struct MappedSide {
  explicit MappedSide(const Input& opened) : input(opened), metadata(opened.facts()), items(items_of(opened)) {}

  // The tensor that a view was made from, or the tensor itself.
  [[nodiscard]] std::uint64_t stored(std::uint64_t index) const {
    return index < input.tensor_count() ? index : view_sources.at(index - input.tensor_count());
  }

  // Returns its index.
  std::uint64_t add(const View& view);

  // A value of the metadata, without quotes. In the key, `{another.key}` stands for that key's value.
  [[nodiscard]] std::optional<std::string> value_of(std::string_view key) const;

  Input input;
  Facts metadata;
  std::vector<Item> items;
  std::vector<std::uint64_t> view_sources;
};

// A step's `side` and `if`.
class Scope {
 public:
  explicit Scope(const ConfigNode& step);

  [[nodiscard]] std::vector<MappedSide*> pick(MappedSide& base, MappedSide& other) const;
  [[nodiscard]] bool is_conditional() const { return !key_.empty(); }

 private:
  [[nodiscard]] bool holds_for(const MappedSide& side) const;

  bool takes_base_ = false;
  bool takes_other_ = true;
  std::string key_;                  // of the metadata
  std::vector<std::string> values_;  // empty for any
};

}  // namespace lens::alignment
