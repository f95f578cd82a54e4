#include "model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>
#include <lens/vocabulary/tags.hpp>

namespace lens::layout {
namespace {

// Real models have a handful. Each is held against every section and every tensor outside the layers.
constexpr std::size_t max_lists = 256;

bool has(const Names& words, const std::string& word) { return std::ranges::count(words, word) > 0; }

const Tower* tower_of(const Table& table, const std::string& word) {
  const auto found = std::ranges::find_if(table.towers, [&](const Tower& tower) { return has(tower.words, word); });
  return found == table.towers.end() ? nullptr : &*found;
}

// Those of "vision_encoder_config" are "vision" and "encoder". None unless it is a section.
Names words_of_section(const Json& setting) {
  if (setting.type() != json_walk::Type::object || setting.members().empty()) return {};
  Names words = split(setting.key(), "_");
  if (!has(words, "config") && !setting["model_type"]) return {};
  std::erase_if(words, [](const std::string& word) { return has_word("config model", word); });
  return words;
}

bool is_main_tower(const Table& table, const Names& words) {
  const Tower* tower = words.size() == 1 ? tower_of(table, words.front()) : nullptr;
  return tower != nullptr && tower->is_main;
}

// The section that a segment of a name leads to, as "visual" does to "vision_config". Most words win, then the first.
const Json* section_named(const Table& table, const Json& parent, const Names& segment) {
  const auto place_of = [&](const std::string& word) {
    const Tower* tower = tower_of(table, word);
    return std::ranges::find_if(segment, [&](const auto& own) { return tower ? has(tower->words, own) : own == word; });
  };
  const Json* best = nullptr;
  std::pair<std::size_t, std::ptrdiff_t> best_score;
  for (const Json& setting : parent.members()) {
    const Names words = words_of_section(setting);
    if (words.empty() || std::ranges::any_of(words, [&](const auto& word) { return place_of(word) == segment.end(); }))
      continue;
    const std::pair score(words.size(), segment.end() - place_of(words.front()));
    if (score <= best_score) continue;
    best = &setting;
    best_score = score;
  }
  return best;
}

struct Candidate {
  Stack stack;
  std::size_t reach = 0;
};

// Nothing for a tower that has no section.
std::optional<Candidate> place(const Table& table, const Settings& root, const List& list, std::size_t prefix_size) {
  Candidate candidate{{&list, root}, prefix_size};
  Settings& settings = candidate.stack.settings;
  const bool is_flat =
      std::ranges::all_of(root.json().members(), [](const Json& one) { return words_of_section(one).empty(); });
  std::size_t end = prefix_size;
  for (const std::string& segment : split(std::string_view(list.stem).substr(prefix_size), ".")) {
    end += segment.size() + 1;
    const Names words = split(lowered(segment), "_");
    if (const Json* section = section_named(table, settings.json(), words)) {
      const bool is_main = is_main_tower(table, words_of_section(*section));
      settings = settings.below(*section, is_main);
      if (!is_main) candidate.reach = end;
      continue;
    }
    for (const std::string& word : words) {
      if (word == "encoder" || word == "decoder") settings.choose_side(word);
      const Tower* tower = tower_of(table, word);
      if (tower == nullptr || tower->is_main || candidate.reach > prefix_size) continue;
      // A config that says nothing of text may be this tower's own.
      if (!is_flat || !root.size("vocab").empty()) return std::nullopt;
    }
  }
  return candidate;
}

// Convolutions, plain matrices and accessories come in numbered lists too, which a count of layers does not mean.
bool may_be_stack(const Table& table, const List& list) {
  if (list.holds_experts || list.is_in_stage() || !list.is_called_layers() || !list.stem.ends_with('.')) return false;
  const std::string stem = list.stem.substr(list.prefix.size());
  if (!table.lists.empty()) return has(table.lists, stem.substr(0, stem.size() - 1));
  const auto& weights = list.items.begin()->second.weights;
  const auto is_listed = [&](const auto& entry) {
    const std::string_view module = std::string_view(entry.first).substr(0, entry.first.rfind('.'));
    const auto [first, end] = table.roles_by_module.equal_range(module.substr(module.empty() ? 0 : 1));
    return std::any_of(first, end, [&](const auto& row) { return !table.roles[row.second].is_outside; });
  };
  return std::ranges::any_of(weights, is_listed) ||
         (has_word("layers layer blocks block h", list.label()) && std::ranges::none_of(weights, [](const auto& entry) {
            return entry.first == ".weight" || entry.second->rank() > 2;
          }));
}

std::uint64_t size_of(const List& list) {
  std::uint64_t size = 0;
  for (const auto& [number, item] : list.items) {
    for (const auto& [name, weight] : item.weights) size += weight->element_count();
  }
  return size;
}

// A section describes the largest of its lists, unless another bears out its count of layers.
auto claim_of(const Stack& stack) {
  const auto agrees = [&](const Length& count) { return count.value == stack.list->last() + 1; };
  const std::uint64_t size = size_of(*stack.list);
  return std::pair(std::ranges::any_of(stack.settings.size("layers"), agrees), size);
}

// `name` is relative to `parent`.
std::optional<Use> use_of(const Table& table, const Stack& stack, const Member& tensor, std::string_view parent,
                          std::string_view name, std::uint64_t layer) {
  for (std::string_view module = name;; module = module.substr(0, module.rfind('.'))) {
    std::vector<const Role*> roles;
    for (auto [row, end] = table.roles_by_module.equal_range(module); row != end; ++row) {
      const Role& role = table.roles[row->second];
      if (role.is_outside == (layer == unknown) && stack.settings.meets(role.conditions)) roles.push_back(&role);
    }
    if (!roles.empty()) {
      const std::string_view rest = name.substr(module.size());
      const Use::Leaf leaf = rest.empty() || has_word(".weight .gamma", rest) ? Use::Leaf::weight
                             : has_word(".bias .beta", rest)                  ? Use::Leaf::bias
                                                                              : Use::Leaf::other;
      return Use{&tensor, fmt::format("{}{}", parent, module), leaf, std::move(roles), layer};
    }
    if (module.find('.') == module.npos) return std::nullopt;
  }
}

// Outside the layers, a module may hold further modules, such as `lm_head.dense`, and buffers.
bool is_own_matrix(const Use& use) {
  const Member& tensor = *use.tensor;
  return tensor.rank() == 2 && tensor.bucket() != bucket::buffer && tensor.name().rfind('.') == use.module.size();
}

}  // namespace

bool Use::plays(std::string_view role) const {
  const bool wants_bias = role.ends_with(".bias");
  if (wants_bias) role = role.substr(0, role.rfind('.'));
  return wants_bias == (leaf == Leaf::bias) && std::ranges::count(roles, role, &Role::name) > 0;
}

const Use* Stack::find(std::string_view role) const {
  const auto found = std::ranges::find_if(uses, [&](const Use& use) { return use.plays(role); });
  return found == uses.end() ? nullptr : &*found;
}

const Use* Stack::use_of(const Member& tensor) const {
  const auto found = std::ranges::find(uses, &tensor, &Use::tensor);
  return found == uses.end() ? nullptr : &*found;
}

bool Stack::are_alike(std::uint64_t layer, std::uint64_t other) const {
  return settings.kind_of_layer(layer, list->last() + 1) == settings.kind_of_layer(other, list->last() + 1);
}

Model::Model(const Table& table, const Document& config, bool has_no_head, const std::vector<Member>& members,
             const std::vector<List>& lists)
    : document(config), json(Json::parse(config.json)), root(table, json) {
  if (has_no_head) root.forget_class();
  if (is_gguf()) root.set_key_prefix(std::string(json["general.architecture"].text()) + '.');
  is_skipped = !root.meets({{}, table.skip});
  if (is_skipped) return;
  for (const Member& member : members) {
    if (member.prefix() == document.prefix && member.part_of() == unknown && !member.is_side())
      tensors.push_back(&member);
  }
  find_stacks(table, lists);
  if (stacks.empty() && !is_gguf()) {
    no_layers_.stem = document.prefix;
    stacks.push_back({&no_layers_, root});
    reach_.push_back(document.prefix.size());
  }
  find_uses(table);
}

std::string Model::name() const {
  const std::string_view part = document.prefix.substr(0, document.prefix.rfind('.'));
  if (is_gguf()) return part.empty() ? "the GGUF header" : fmt::format("{}'s GGUF header", part);
  return fmt::format("{}{}{}.json", part, part.empty() ? "" : "'s ", document.name);
}

Lengths Model::own_count(const List& list) const {
  return list.stem == fmt::format("{}{}.", document.prefix, list.label())
             ? root.size(fmt::format("{}_count", list.label()))
             : Lengths();
}

bool Model::is_gguf() const { return document.name == document_name::gguf; }

bool Model::names_its_type() const {
  // The format also holds loose tensors, and models that llama.cpp does not load.
  if (is_gguf()) return document.is_loaded && !stacks.empty() && !root.size("layers").empty();
  return document.is_loaded && (!json["model_type"].text().empty() || !json["_class_name"].text().empty());
}

std::pair<const Model*, const Stack*> Models::around(const List& list) const {
  for (const Model& model : all) {
    for (const Stack& stack : model.stacks) {
      if (stack.list == &list || (list.holds_experts && stack.has_layers() && list.stem.starts_with(stack.list->stem)))
        return {&model, &stack};
    }
  }
  return {};
}

void Model::find_stacks(const Table& table, const std::vector<List>& lists) {
  std::vector<Candidate> candidates;
  for (const List& list : lists) {
    if (list.prefix == document.prefix && !list.holds_experts) ++list_count;
    if (list.prefix != document.prefix || !may_be_stack(table, list) || !own_count(list).empty()) continue;
    if (list_count > max_lists) return;
    if (auto candidate = place(table, root, list, document.prefix.size())) candidates.push_back(std::move(*candidate));
  }
  const auto is_claimed = [&](const Json& section) {
    return std::ranges::any_of(candidates, [&](const auto& one) { return &one.stack.settings.json() == &section; });
  };
  std::map<std::pair<const Json*, std::string>, Candidate> chosen;
  for (Candidate candidate : candidates) {
    Settings& settings = candidate.stack.settings;
    const std::vector<Json>& inner = settings.json().members();
    const auto main =
        std::ranges::find_if(inner, [&](const Json& one) { return is_main_tower(table, words_of_section(one)); });
    if (main != inner.end() && !is_claimed(*main) && settings.side() != "encoder")
      settings = settings.below(*main, true);
    const auto [entry, is_new] = chosen.try_emplace({&settings.json(), settings.side()}, candidate);
    if (is_new) continue;
    const auto order = claim_of(candidate.stack) <=> claim_of(entry->second.stack);
    if (std::is_gt(order)) entry->second = candidate;
    entry->second.stack.has_twin |= std::is_eq(order);
  }
  candidates.clear();
  for (const auto& [section, candidate] : chosen) {
    // Beside a plain list of layers, an encoder or a decoder is an accessory, or the other way round.
    const auto outranks = [&, &own = candidate, &key = section](const auto& other) {
      return other.first.first == key.first && other.first.second.empty() != key.second.empty() &&
             claim_of(other.second.stack) > claim_of(own.stack);
    };
    if (std::ranges::none_of(chosen, outranks)) candidates.push_back(candidate);
  }
  std::ranges::sort(candidates, {}, [](const Candidate& one) { return one.stack.list->stem; });
  for (Candidate& candidate : candidates) {
    stacks.push_back(std::move(candidate.stack));
    reach_.push_back(candidate.reach);
  }
}

void Model::find_uses(const Table& table) {
  for (Stack& stack : stacks) {
    for (const auto& [number, item] : stack.list->items) {
      const std::string parent = stack.list->name(number) + '.';
      for (const auto& [name, weight] : item.weights) {
        const std::string_view rest = std::string_view(name).substr(name.empty() ? 0 : 1);
        if (auto use = use_of(table, stack, *weight, parent, rest, number)) {
          stack.uses.push_back(std::move(*use));
        } else if (weight->rank() > 1 || !has_width(*weight)) {
          stack.unlisted_matrices.insert(parent + std::string(rest));
        }
      }
    }
  }
  const bool has_layers = std::ranges::any_of(stacks, &Stack::has_layers);
  for (const Member* tensor : tensors) {
    if (tensor->layer() != unknown && tensor->bucket() != bucket::embedding && tensor->component() != component::head &&
        has_layers)
      continue;
    const std::string name = plain_name(tensor->name());
    bool is_listed = false;
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      // A module outside the layers is named from one of the modules around them, the innermost first.
      const std::string& stem = stacks[i].list->stem;
      for (std::size_t end = std::ranges::mismatch(stem, name).in1 - stem.begin() + 1; end-- > reach_[i];) {
        if (end > 0 && stem[end - 1] != '.') continue;
        auto use = use_of(table, stacks[i], *tensor, name.substr(0, end), name.substr(end), unknown);
        if (!use || (use->leaf == Use::Leaf::other && !is_own_matrix(*use))) continue;
        stacks[i].uses.push_back(std::move(*use));
        is_listed = true;
        break;
      }
    }
    if (!is_listed && bucket::holds_parameters(tensor->bucket())) unlisted_outside.push_back(tensor);
  }
}

}  // namespace lens::layout
