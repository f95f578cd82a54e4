#include "lists.hpp"

#include <boost/container/static_vector.hpp>
#include <lens/vocabulary/tags.hpp>
#include <unordered_map>
#include <unordered_set>

#include "lib/alignment/names.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::layout {
namespace {

// Beyond these, numbers count steps or ids, and a name is no path of modules.
constexpr std::uint64_t max_number = 100'000;
constexpr std::size_t max_nesting = 8;

// Buffers and scales come and go with the version of a library and with quantization, and adapters with the user.
bool is_architecture(const Member& member) {
  return member.part_of() == unknown && !member.is_side() && bucket::holds_parameters(member.bucket()) &&
         member.bucket() != bucket::adapter && !mentions(member.name(), {"adapter", "lora", "modules_to_save"});
}

std::string_view label_of(std::string_view stem) {
  stem = stem.substr(0, stem.find_last_not_of("._") + 1);
  return stem.substr(stem.rfind('.') + 1);
}

struct Position {
  std::size_t begin;
  std::size_t end;
  std::uint64_t number;
};

using Positions = boost::container::static_vector<Position, max_nesting>;

// The numbers that count copies. The classifier has put `*` in their place in the role.
Positions positions_in(std::string_view name, std::string_view role) {
  Positions positions;
  for (std::size_t at = 0, i = 0; at < name.size() && i < role.size(); ++i) {
    const auto [in_name, in_role] = std::mismatch(name.begin() + at, name.end(), role.begin() + i, role.end());
    if (in_name == name.end() || in_role == role.end()) break;
    at = in_name - name.begin();
    i = in_role - role.begin();
    const std::size_t end = std::find_if_not(name.begin() + at, name.end(), numbering::is_digit) - name.begin();
    const auto number = numbering::number(name.substr(at, end - at));
    if (role[i] != '*' || !number || *number > max_number || positions.size() == max_nesting) return {};
    positions.push_back({at, end, *number});
    at = end;
  }
  return positions;
}

struct PlainRole {
  std::string name;
  bool is_unchanged;  // Then so is the name of each tensor that has this role, since they differ only in numbers.
  std::optional<bool> ends_in_expert;  // Its last number counts experts.
};

struct Entry {
  std::uint64_t number;
  std::string_view rest;
  const Member* member;

  [[nodiscard]] bool is_scale() const { return member->bucket() == bucket::quant_scale; }
};

// A list whose items are not yet sorted.
struct Draft {
  List list;
  std::vector<Entry> entries;
};

// Of entries with one name, the first counts.
void fill(Item& item, std::span<Entry> entries) {
  // A scale that stands in for a weight comes after all weights.
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    const auto order = a.rest <=> b.rest;
    return order != 0 ? order < 0 : std::pair(a.is_scale(), a.member) < std::pair(b.is_scale(), b.member);
  });
  item.weights.reserve(entries.size());
  for (const Entry& entry : entries) {
    const bool is_new = item.weights.empty() || !same_text(item.weights.rbegin()->first, entry.rest);
    if (is_new) item.weights.emplace_hint(item.weights.end(), entry.rest, entry.member);
    item.has_lost_tensor |= entry.member->is_lost() || (is_new && entry.is_scale());
  }
}

bool are_alike(const Item& a, const Item& b) {
  return std::ranges::equal(a.weights, b.weights, [](const auto& x, const auto& y) {
    return same_text(x.first, y.first) && same_text(x.second->bucket(), y.second->bucket()) &&
           x.second->has_true_shape() == y.second->has_true_shape() &&
           std::ranges::equal(x.second->shape(), y.second->shape(), std::equal_to());
  });
}

List finished(const Checkpoint& checkpoint, Draft draft) {
  constexpr std::size_t step = 1024;
  std::vector<Entry>& entries = draft.entries;
  if (!std::ranges::is_sorted(entries, {}, &Entry::number)) std::ranges::stable_sort(entries, {}, &Entry::number);
  std::vector<std::pair<Item*, std::span<Entry>>> items;
  for (auto first = entries.begin(), end = first; first != entries.end(); first = end) {
    end = std::find_if(first, entries.end(), [&](const Entry& entry) { return entry.number != first->number; });
    items.emplace_back(&draft.list.items.try_emplace(draft.list.items.end(), first->number)->second,
                       std::span(first, end));
  }
  checkpoint.for_each((items.size() + step - 1) / step, [&](std::size_t share) {
    for (std::size_t i = share * step; i < std::min(items.size(), (share + 1) * step); ++i) {
      fill(*items[i].first, items[i].second);
      items[i].first->is_like_previous = i % step > 0 && are_alike(*items[i].first, *items[i - 1].first);
    }
  });
  return std::move(draft.list);
}

class Collector {
 public:
  // A scale that is given with its `weight` stands in for it.
  void add(const Member& member, std::string_view weight = {}) {
    PlainRole& role = plain_role(member);
    std::string_view name = role.is_unchanged ? member.name() : keep(plain_name(member.name())).first;
    Positions positions = positions_in(name, role.name);
    if (!weight.empty()) name = keep(plain_name(weight)).first;
    if (positions.empty() || positions.back().end > name.size()) return;
    if (!role.ends_in_expert)
      role.ends_in_expert = mentions(label_of(name.substr(0, positions.back().begin)), {"expert", "Expert"});
    bool is_new = true;
    if (const Position expert = positions.back(); *role.ends_in_expert) {
      positions.pop_back();
      place(member, name, expert, true).holds_experts = true;
      if (positions.empty() || member.layer() == unknown) return;
      starred_.assign(name).replace(expert.begin, expert.end - expert.begin, "*");
      std::tie(name, is_new) = keep(starred_);
    }
    if (member.layer() == unknown) return;
    place(member, name, positions.back(), is_new);
    positions.pop_back();
    for (const Position& stage : positions) draft_at(name.substr(0, stage.begin)).list.holds_stages = true;
  }

  // As if their members had been added here, after these. They must live as long as the lists.
  void append(std::span<Collector> others) {
    std::map<std::string_view, std::size_t> sizes;
    for (Collector& later : others) {
      lists_.merge(later.lists_);
      for (const auto& [stem, more] : later.lists_) sizes[stem] += more.entries.size();
    }
    for (auto& [stem, draft] : lists_) draft.entries.reserve(draft.entries.size() + sizes[stem]);
    for (Collector& later : others) {
      for (auto& [stem, more] : later.lists_) {
        auto& [list, entries] = lists_.at(stem);
        if (!more.entries.empty()) list.prefix = more.list.prefix;
        list.holds_experts |= more.list.holds_experts;
        list.holds_stages |= more.list.holds_stages;
        list.is_selected |= more.list.is_selected;
        entries.insert(entries.end(), more.entries.begin(), more.entries.end());
      }
      later.lists_.clear();
      later.recent_ = {};
    }
  }

  std::vector<List> take(const Checkpoint& checkpoint) {
    std::vector<Draft*> drafts;
    for (auto& [stem, draft] : lists_) {
      draft.list.stem = stem;
      if (draft.list.is_selected && !draft.list.holds_stages) drafts.push_back(&draft);
    }
    std::vector<List> lists(drafts.size());
    checkpoint.for_each(drafts.size(), [&](std::size_t i) { lists[i] = finished(checkpoint, std::move(*drafts[i])); });
    return lists;
  }

 private:
  PlainRole& plain_role(const Member& member) {
    const auto [entry, is_new] = plain_roles_.try_emplace(member.role());
    if (is_new) {
      const std::string_view pattern = member.role().substr(0, member.role().find(' '));
      entry->second.name = plain_name(pattern);
      entry->second.is_unchanged = entry->second.name == pattern && plain_name(member.name()) == member.name();
    }
    return entry->second;
  }

  // Also returns whether it is new.
  std::pair<std::string_view, bool> keep(const std::string& name) {
    const auto [entry, is_new] = names_.insert(name);
    return {*entry, is_new};
  }

  Draft& draft_at(std::string_view stem) {
    // An expert's tensor is in two lists, and its neighbours are in the same two.
    std::swap(recent_[0], recent_[1]);
    if (recent_[0] == nullptr || recent_[0]->first != stem) recent_[0] = &*lists_.try_emplace(std::string(stem)).first;
    return recent_[0]->second;
  }

  List& place(const Member& member, std::string_view name, const Position& position, bool may_be_new) {
    auto& [list, entries] = draft_at(name.substr(0, position.begin));
    list.prefix = member.prefix();
    list.is_selected |= member.is_selected();
    if (may_be_new || member.is_lost()) entries.push_back({position.number, name.substr(position.end), &member});
    return list;
  }

  std::map<std::string, Draft> lists_;
  std::array<std::pair<const std::string, Draft>*, 2> recent_{};
  std::unordered_map<std::string_view, PlainRole> plain_roles_;
  std::unordered_set<std::string> names_;
  std::string starred_;
};

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain = alignment::without_wrappers(name);
  for (const std::string_view wrapper : {".base_layer.", ".original_module."}) {
    if (const std::size_t at = plain.find(wrapper); at != std::string::npos) plain.erase(at, wrapper.size() - 1);
  }
  for (const std::string_view leaf : {".qweight", ".weight_packed", ".weight_orig"}) {
    if (plain.ends_with(leaf)) plain.replace(plain.size() - leaf.size(), leaf.size(), ".weight");
  }
  return plain;
}

bool is_matrix(const Member& weight) { return weight.bucket() == bucket::kernel; }

bool has_width(const Member& weight) {
  return weight.has_true_shape() && weight.bucket() != bucket::quant_scale && weight.element_count() > 0;
}

std::string_view List::label() const { return label_of(stem); }

bool List::is_called_layers() const {
  return label() == "h" || mentions(label(), {"layer", "Layer", "block", "Block", "blk"});
}

std::vector<List> lists_of(const Checkpoint& checkpoint, const std::vector<Member>& members) {
  constexpr std::size_t step = 4096;
  const auto all = std::make_shared<std::vector<Collector>>(members.size() / step + 1);
  std::vector<Collector>& shares = *all;
  checkpoint.for_each(shares.size(), [&](std::size_t i) {
    for (const Member& member : std::span(members).subspan(i * step, std::min(step, members.size() - i * step))) {
      if (is_architecture(member)) shares[i].add(member);
    }
  });
  Collector& collector = shares.front();
  collector.append(std::span(shares).subspan(1));
  // Codes that are gone from beside their scales are the finding of the analyzer `quantization`.
  for (const Member& member : members) {
    if (member.bucket() != bucket::quant_scale || member.part_of() != unknown || member.is_side()) continue;
    for (const std::string_view end :
         {".weight_scale", ".weight_scale_inv", ".qzeros", ".SCB", ".weight.absmax", "_scales"}) {
      if (!member.name().ends_with(end)) continue;
      const std::string module(member.name().substr(0, member.name().size() - end.size()));
      collector.add(member, end == "_scales" ? module : module + ".weight");
    }
  }
  std::vector<List> lists = collector.take(checkpoint);
  for (List& list : lists) list.names = all;
  return lists;
}

}  // namespace lens::layout
