// Says many names in few: `layers.[0-31].mlp.weight`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lens::diff {

struct Folded {
  std::string text;
  std::size_t count;
};

// Natural order, in which a range stands where its first number would.
bool comes_before(const Folded& a, const Folded& b);

// The results stand for exactly these names, in natural order.
std::vector<Folded> fold(const std::vector<std::string>& names);

// The same for names that differ only in their layer or expert numbers.
std::string family_of(std::string_view name);

}  // namespace lens::diff
