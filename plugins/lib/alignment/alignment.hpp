// Pairs the tensors of two checkpoints by name.
#pragma once

#include <lens/sdk/session.hpp>
#include <string>
#include <vector>

#include "names.hpp"

namespace lens::alignment {

struct Match {
  std::string name;        // the base's, or the other's if the base has none
  std::string other_name;  // empty if the other has none
  std::uint64_t base = unknown;
  std::uint64_t other = unknown;
  std::string obstacle = {};  // why they cannot be compared, although neither side is at fault

  [[nodiscard]] bool has_both() const { return base != unknown && other != unknown; }
};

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

// The selected matches in the base's order, then what only the other has. Exact names go first, then names without
// wrappers, without containers, and without a prefix that only one side has. A match is selected if either side is
// included and neither is excluded. A tied tensor that one side omits is left out. Throws LENS_UNSUPPORTED if two
// tensors claim one name, or if nothing is selected.
std::vector<Match> match(const std::vector<Item>& base, const std::vector<Item>& other);

}  // namespace lens::alignment
