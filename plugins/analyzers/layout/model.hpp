// The tensors that one config describes, with the section and the role of each.
#pragma once

#include <deque>
#include <optional>
#include <unordered_set>

#include "lists.hpp"
#include "settings.hpp"

namespace lens::layout {

// A tensor in a module that the table lists.
struct Use {
  enum class Leaf { weight, bias, other };  // other: a part of a weight that is packed or parametrized

  const Member* tensor;
  std::string module;  // its whole name
  Leaf leaf;
  std::vector<const Role*> roles;  // any of them may be meant
  std::uint64_t layer;             // `unknown` outside the layers

  // Such as "query", or "query.bias".
  [[nodiscard]] bool plays(std::string_view role) const;
};

// A list of layers, with the tensors around it and the section that describes them. A model without such a list, such
// as a UNet, has one stack whose list is empty.
struct Stack {
  const List* list;
  Settings settings;
  std::vector<Use> uses = {};
  std::set<std::string> unlisted_matrices = {};  // in its layers
  bool has_twin = false;  // a list of the same size in its section, so that a count may be of both

  [[nodiscard]] bool has_layers() const { return !list->items.empty(); }
  [[nodiscard]] const Use* find(std::string_view role) const;
  [[nodiscard]] const Use* use_of(const Member& tensor) const;
  [[nodiscard]] bool are_alike(std::uint64_t layer, std::uint64_t other) const;
};

class Model {
 public:
  // `has_no_head`: its loader may take the base model, whatever class the config names.
  Model(const Table& table, const Document& config, bool has_no_head, const std::vector<Member>& members,
        const std::vector<List>& lists);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // "config.json", or "unet's config.json"
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_gguf() const;
  // Whether a loader knows from the config which modules there are.
  [[nodiscard]] bool names_its_type() const;
  // Of a list that has a key of its own, as Flux's `single_transformer_blocks` has.
  [[nodiscard]] Lengths own_count(const List& list) const;

  const Document document;
  const Json json;
  Settings root;
  bool is_skipped = false;  // then it has no tensors
  std::vector<const Member*> tensors;
  std::vector<Stack> stacks;
  std::vector<const Member*> unlisted_outside;
  std::size_t list_count = 0;  // stacks or not, without those of experts

 private:
  void find_stacks(const Table& table, const std::vector<List>& lists);
  void find_uses(const Table& table);

  List no_layers_;
  std::vector<std::size_t> reach_;  // for each stack, how much of its stem the tensors around it must share
};

struct Models {
  std::deque<Model> all;

  // Null for a list that no config describes.
  [[nodiscard]] std::pair<const Model*, const Stack*> around(const List& list) const;
};

}  // namespace lens::layout
