#include "lists.hpp"

#include <lens/vocabulary/tags.hpp>
#include <unordered_map>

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
  bool is_expert;
};

// The numbers that count copies. The classifier has put `*` in their place in the role.
std::vector<Position> positions_in(std::string_view name, std::string_view role) {
  std::vector<Position> positions;
  for (std::size_t at = 0, i = 0; at < name.size() && i < role.size(); ++i) {
    if (role[i] == name[at]) {
      ++at;
      continue;
    }
    const std::size_t end = std::min(name.find_first_not_of("0123456789", at), name.size());
    const auto number = numbering::number(name.substr(at, end - at));
    if (role[i] != '*' || !number || *number > max_number || positions.size() == max_nesting) return {};
    positions.push_back({at, end, *number, mentions(label_of(name.substr(0, at)), {"expert", "Expert"})});
    at = end;
  }
  return positions;
}

class Collector {
 public:
  // A scale that is given with its `weight` stands in for it.
  void add(const Member& member, std::string_view weight = {}) {
    std::string name = plain_name(member.name());
    const auto [role, is_new] = plain_roles_.try_emplace(member.role());
    if (is_new) role->second = plain_name(member.role().substr(0, member.role().find(' ')));
    std::vector<Position> positions = positions_in(name, role->second);
    if (!weight.empty()) name = plain_name(weight);
    if (!positions.empty() && positions.back().end > name.size()) return;
    std::string name_in_layer = name;
    if (!positions.empty() && positions.back().is_expert) {
      const Position expert = positions.back();
      positions.pop_back();
      place(member, name, expert).holds_experts = true;
      name_in_layer.replace(expert.begin, expert.end - expert.begin, "*");
    }
    if (positions.empty() || member.layer() == unknown) return;
    place(member, name_in_layer, positions.back());
    positions.pop_back();
    for (const Position& stage : positions) lists_[name.substr(0, stage.begin)].holds_stages = true;
  }

  std::vector<List> take() {
    std::vector<List> lists;
    for (auto& [stem, list] : lists_) {
      list.stem = stem;
      if (list.is_selected && !list.holds_stages) lists.push_back(std::move(list));
    }
    return lists;
  }

 private:
  List& place(const Member& member, const std::string& name, const Position& position) {
    const std::string_view stem = std::string_view(name).substr(0, position.begin);
    const auto known = lists_.find(stem);
    List& list = known != lists_.end() ? known->second : lists_[std::string(stem)];
    list.prefix = member.prefix();
    list.is_selected |= member.is_selected();
    Item& item = list.items[position.number];
    const bool is_new = item.weights.try_emplace(name.substr(position.end), &member).second;
    item.has_lost_tensor |= member.is_lost() || (is_new && !is_architecture(member));
    return list;
  }

  std::map<std::string, List, std::less<>> lists_;
  std::unordered_map<std::string_view, std::string> plain_roles_;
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

std::vector<List> lists_of(const std::vector<Member>& members) {
  Collector collector;
  for (const Member& member : members) {
    if (is_architecture(member)) collector.add(member);
  }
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
  return collector.take();
}

}  // namespace lens::layout
