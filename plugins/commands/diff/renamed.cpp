#include "steps.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "lib/alignment/names.hpp"
#include "lib/folding/fold.hpp"
#include "swapped.hpp"

namespace lens::diff {
namespace {

using Content = std::tuple<std::string, Shape, pair_stats::Hash>;

struct SameContent {
  std::vector<Entry*> removed;
  std::vector<Entry*> added;
};

std::map<Content, SameContent> by_content(std::vector<Entry>& entries) {
  std::map<Content, SameContent> found;
  for (Entry& entry : entries) {
    if ((entry.base && entry.other) || !entry.obstacle.empty()) continue;
    const Operand& only = entry.base ? *entry.base : *entry.other;
    if (!only.alone) continue;
    SameContent& equal = found[{only.dtype_name, only.shape, only.alone->base.hash}];
    (entry.base ? equal.removed : equal.added).push_back(&entry);
  }
  return found;
}

// Equal tensors of several kinds, such as fresh norms, pair up by chance.
bool are_of_one_kind(const std::vector<Entry*>& equal) {
  const std::string family = folding::family_of(equal.front()->name());
  return std::ranges::all_of(equal, [&](const Entry* entry) { return folding::family_of(entry->name()) == family; });
}

void mark_swaps(const std::vector<Entry*>& joined) {
  std::vector<Renaming> renamings;
  for (const Entry* entry : joined) renamings.push_back({entry->base->name, entry->other->name, entry->base->shape});
  for (const std::size_t i : find_swaps(renamings)) {
    joined[i]->status = Status::changed;
    joined[i]->explanation = Explanation{Cause::swapped};
    joined[i]->result.reset();  // it would say that nothing differs
  }
}

}  // namespace

void join_renamed(std::vector<Entry>& entries) {
  std::set<std::uint64_t> base_ties;
  std::set<std::uint64_t> other_ties;
  std::vector<Entry*> certain;
  for (auto& [content, equal] : by_content(entries)) {
    const bool is_certain =
        equal.removed.size() == equal.added.size() && are_of_one_kind(equal.removed) && are_of_one_kind(equal.added);
    // Among several of the same content, such as fresh norms, the order of the layers is the best guide.
    std::ranges::sort(equal.removed, alignment::natural_less, &Entry::name);
    std::ranges::sort(equal.added, alignment::natural_less, &Entry::name);
    for (std::size_t i = 0; i < std::min(equal.removed.size(), equal.added.size()); ++i) {
      Entry& entry = *equal.removed[i];
      entry.other = equal.added[i]->other;
      entry.result = *entry.base->alone;
      entry.status = Status::identical;
      entry.explanation = Explanation{Cause::renamed};
      if (is_certain) certain.push_back(&entry);
      base_ties.insert(entry.base->tie);
      other_ties.insert(entry.other->tie);
    }
  }
  mark_swaps(certain);
  // This takes the added half of each join, and whatever is tied to either half.
  std::erase_if(entries, [&](const Entry& entry) {
    return (entry.status == Status::added && other_ties.contains(entry.other->tie)) ||
           (entry.status == Status::removed && base_ties.contains(entry.base->tie));
  });
}

}  // namespace lens::diff
