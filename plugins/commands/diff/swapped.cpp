#include "swapped.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>
#include <utility>

#include "lib/alignment/names.hpp"
#include "lib/folding/fold.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::diff {
namespace {

// Words are compared between every two routes of a shape.
constexpr std::size_t max_routes_for_words = 1000;

using Positions = std::vector<std::size_t>;
// The renamings of one shape, by the family of the old name and that of the new one.
using Routes = std::map<std::pair<std::string, std::string>, Positions>;
using Words = std::set<std::string>;

// Layers may be numbered anew, but they keep their order.
void find_reordered(const std::vector<Renaming>& renamings, Positions by_old, std::set<std::size_t>& swaps) {
  Positions by_new = by_old;
  std::ranges::sort(by_old, alignment::natural_less,
                    [&](std::size_t i) { return std::string_view(renamings[i].from); });
  std::ranges::sort(by_new, alignment::natural_less, [&](std::size_t i) { return std::string_view(renamings[i].to); });
  for (std::size_t i = 0; i < by_old.size(); ++i) {
    if (by_old[i] != by_new[i]) swaps.insert(by_old[i]);
  }
}

// Other layers give this kind of tensor another name, and give this name to another kind.
void find_exceptions(const Routes& routes, std::set<std::size_t>& swaps) {
  std::map<std::string, Positions> sizes_from;
  std::map<std::string, Positions> sizes_to;
  for (const auto& [families, positions] : routes) {
    sizes_from[families.first].push_back(positions.size());
    sizes_to[families.second].push_back(positions.size());
  }
  for (auto* sizes : {&sizes_from, &sizes_to}) {
    for (auto& [family, list] : *sizes) std::ranges::sort(list, std::greater{});
  }
  for (const auto& [families, positions] : routes) {
    const std::size_t own = positions.size();
    const auto has_rival = [own](const Positions& sizes) {
      return sizes.size() > 1 && (sizes[0] > own || sizes[1] == own);
    };
    if (has_rival(sizes_from[families.first]) && has_rival(sizes_to[families.second])) {
      swaps.insert(positions.begin(), positions.end());
    }
  }
}

// As in `fc1` and `fc2`, whose number is part of a word and so of their family.
void find_reordered_siblings(const std::vector<Renaming>& renamings, std::set<std::size_t>& swaps) {
  const auto without_last_number = [](std::string name) {
    const std::size_t end = name.find_last_of("0123456789") + 1;
    std::size_t begin = end;
    while (begin > 0 && numbering::is_digit(name[begin - 1])) --begin;
    return name.replace(begin, end - begin, "*");
  };
  std::map<std::tuple<alignment::Shape, std::string, std::string>, Positions> siblings;
  for (std::size_t i = 0; i < renamings.size(); ++i) {
    const Renaming& one = renamings[i];
    siblings[{one.shape, without_last_number(one.from), without_last_number(one.to)}].push_back(i);
  }
  for (const auto& [key, positions] : siblings) find_reordered(renamings, positions, swaps);
}

Words words_of(std::string_view name) {
  Words words;
  std::string word;
  for (const char c : std::string(name) + ".") {
    if (std::isalpha(static_cast<unsigned char>(c)) != 0) {
      word += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    } else if (!word.empty()) {
      if (word.size() == 2 && word.front() == 'w') word.erase(0, 1);  // `wq` is the weight of q
      words.insert(std::exchange(word, {}));
    }
  }
  return words;
}

struct NameWords {
  Words from;
  Words to;
  const Positions* positions;
};

// Whether a word that sets the old name `from` apart from `beside` also sets the new name `to` apart from `instead`.
// An abbreviation counts, so that `q` is `query`.
bool points_to(const Words& from, const Words& beside, const Words& to, const Words& instead) {
  return std::ranges::any_of(from, [&](const std::string& ours) {
    return !beside.contains(ours) && std::ranges::any_of(to, [&](const std::string& theirs) {
      return (ours.starts_with(theirs) || theirs.starts_with(ours)) && !instead.contains(theirs);
    });
  });
}

// Each of two old names resembles the other's new name, and neither resembles its own.
void find_crossed(const Routes& routes, std::set<std::size_t>& swaps) {
  if (routes.size() > max_routes_for_words) return;
  std::vector<NameWords> all;
  for (const auto& [families, positions] : routes) {
    all.push_back({words_of(families.first), words_of(families.second), &positions});
  }
  const auto strays = [](const NameWords& a, const NameWords& b) {
    return points_to(a.from, b.from, b.to, a.to) && !points_to(a.from, b.from, a.to, b.to);
  };
  for (const NameWords& a : all) {
    if (std::ranges::any_of(all, [&](const NameWords& b) { return strays(a, b) && strays(b, a); })) {
      swaps.insert(a.positions->begin(), a.positions->end());
    }
  }
}

}  // namespace

std::set<std::size_t> find_swaps(const std::vector<Renaming>& renamings) {
  std::map<alignment::Shape, Routes> by_shape;
  for (std::size_t i = 0; i < renamings.size(); ++i) {
    const Renaming& one = renamings[i];
    by_shape[one.shape][{folding::family_of(one.from), folding::family_of(one.to)}].push_back(i);
  }
  std::set<std::size_t> swaps;
  find_reordered_siblings(renamings, swaps);
  for (const auto& [shape, routes] : by_shape) {
    for (const auto& [families, positions] : routes) find_reordered(renamings, positions, swaps);
    find_exceptions(routes, swaps);
    find_crossed(routes, swaps);
  }
  return swaps;
}

}  // namespace lens::diff
