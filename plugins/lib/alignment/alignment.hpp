// Pairs the tensors of two checkpoints by name.
#pragma once

#include <functional>
#include <lens/sdk/session.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "names.hpp"

namespace lens::alignment {

struct Match {
  std::string name;        // the base's, or the other's if the base has none
  std::string other_name;  // empty if the other has none
  std::uint64_t base = unknown;
  std::uint64_t other = unknown;

  [[nodiscard]] bool has_both() const { return base != unknown && other != unknown; }
};

// Turns a name of the other checkpoint into the base's.
using Renames = std::function<std::string(std::string_view)>;

// The selected matches among `Input::weights()` in the base's order, then what only the other has. Exact names go
// first, then names without wrappers, without containers, and without a prefix that only one side has. A tied tensor
// that one side omits is left out. Selects exactly the tensors of these matches. Throws LENS_UNSUPPORTED if two tensors
// claim one name, or if nothing is selected.
std::vector<Match> align(const Input& base, const Input& other, const Renames& renames = {});

// The steps of `align`, for a command that puts views in the place of some tensors.

struct Item {
  std::string name;
  std::string key;  // what it is matched by
  std::uint64_t index;
  std::uint64_t alias_of = unknown;
  bool is_included = true;
  bool is_excluded = false;
  bool is_optimizer = false;
  bool is_side = false;
};

std::vector<Item> items_of(const Input& input);
void rename(std::vector<Item>& items, const Renames& renames);

// A match is selected if either side is included and neither is excluded.
std::vector<Match> match(const std::vector<Item>& base, const std::vector<Item>& other);

// Indexes of views are passed over: comparing a view selects its parent.
void select(const Input& base, const Input& other, const std::vector<Match>& matches);

}  // namespace lens::alignment
