// Says many names in few: `layers.[0-31].mlp.weight`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lens::folding {

struct Folded {
  std::string text;
  std::size_t count;
  std::vector<std::size_t> positions = {};  // of its names, among those that were folded
};

// Natural order, in which a range stands where its first number would.
bool comes_before(const Folded& a, const Folded& b);

// The results stand for exactly these names, in natural order. One pair of brackets holds up to `max_ranges`.
std::vector<Folded> fold(const std::vector<std::string>& names, std::size_t max_ranges = 8);

// The same for names that differ only in their layer or expert numbers.
std::string family_of(std::string_view name);

}  // namespace lens::folding
