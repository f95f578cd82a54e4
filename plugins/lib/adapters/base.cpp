#include "base.hpp"

#include <lens/vocabulary/tags.hpp>

#include "lib/numbering/numbering.hpp"

namespace lens::adapter {
namespace {

std::string renamed(std::string_view path, std::span<const Rename> renames) {
  std::string text(path);
  for (const auto& [from, to] : renames) text = from.replace(std::move(text), to);
  return text;
}

void add_shape(Module& module, Shape shape) {
  constexpr std::size_t max_shapes = 16;
  if (module.shapes.size() < max_shapes && std::ranges::find(module.shapes, shape) == module.shapes.end())
    module.shapes.push_back(std::move(shape));
}

}  // namespace

void read_renames(const ConfigNode& section, std::vector<Rename>& renames) {
  std::vector<Rename> added;
  for (const ConfigNode& entry : section.items()) added.push_back(Rename::read(entry));
  renames.insert(renames.begin(), added.begin(), added.end());
}

std::string PathIndex::key_of(std::string_view path, bool is_renamed) const {
  return is_renamed ? flattened(renamed(path, renames_)) : flattened(path);
}

const PathIndex::Table& PathIndex::table(bool is_renamed) {
  const auto [entry, is_new] = tables_.try_emplace(is_renamed);
  if (!is_new) return entry->second;
  for (const auto& [path, module] : entries_) {
    for (const bool is_whole : {true, false}) {
      auto& modules = is_whole ? entry->second.whole : entry->second.inner;
      const auto [at, is_first] = modules.emplace(key_of(is_whole ? path : without_first(path), is_renamed), module);
      if (!is_first) at->second = nullptr;
    }
  }
  return entry->second;
}

// transformers adds or removes one leading segment, such as "transformer.", where the class asks for it.
const Module* PathIndex::find(std::string_view path) {
  for (const bool is_renamed : {false, true}) {
    const auto& [whole, inner] = table(is_renamed);
    const std::string key = key_of(path, is_renamed);
    if (const auto found = whole.find(key); found != whole.end()) return found->second;
    if (const auto found = inner.find(key); found != inner.end() && !key.empty()) return found->second;
    const std::string shorter = key_of(without_first(path), is_renamed);
    if (const auto found = whole.find(shorter); found != whole.end() && !shorter.empty()) return found->second;
  }
  return nullptr;
}

Base::Base(std::span<const Member* const> members, std::string_view prefix, json_walk::Json settings,
           std::span<const Rename> renames)
    : config(std::move(settings)), renames_(renames), by_path_(renames), by_family_(renames) {
  for (const Member* member : members) {
    const std::string_view name = member->name().substr(prefix.size());
    if (member->part_of() == unknown && is_path(name)) add(*member, name);
  }
  fuse_experts();
  std::set<std::string> families;
  for (const auto& [path, module] : modules) {
    by_path_.add(path, module);
    if (const auto [family, is_new] = families.insert(family_of(path)); is_new) {
      by_family_.add(*family, module);
      if (const auto layer = layer_path(path)) stack_names.insert(leaf_of(layer->stack));
    }
    for (const Shape& shape : module.shapes) widths.insert(shape.begin(), shape.end());
    if (module.weight == nullptr) continue;
    has_unknown_shapes |= module.shapes.empty();
    if (module.weight->bucket() == bucket::embedding && !module.shapes.empty() && !layer_path(path))
      embeddings.push_back(&module);
  }
  const auto tokens = static_cast<std::uint64_t>(config["vocab_size"].integer().value_or(0));
  std::ranges::stable_sort(embeddings, std::greater(), [&](const Module* one) {
    return std::pair(one->shapes.front()[0] == tokens, one->weight->element_count());
  });
  constexpr std::size_t max_embeddings = 16;
  embeddings.resize(std::min(embeddings.size(), max_embeddings));
}

bool Base::has_old_name(std::string_view path) const { return leaf_of(renamed(path, renames_)) != leaf_of(path); }

bool Base::has_block_of(std::string_view path) const {
  const auto is_block = [](std::string_view block) {
    return numbering::number(leaf_of(block)) &&
           (!layer_path(parent_of(block)) || block.find(".experts.") != block.npos);
  };
  while (!path.empty() && !is_block(path)) path = parent_of(path);
  const std::string inside = std::string(path) + '.';
  const auto next = modules.lower_bound(inside);
  return modules.contains(path) || (next != modules.end() && next->first.starts_with(inside));
}

Module& Base::module_at(std::string_view path) {
  return modules.try_emplace(std::string(path), Module{std::string(path)}).first->second;
}

void Base::add(const Member& member, std::string_view name) {
  Module& module = module_at(parent_of(name));
  module.tensors.emplace(leaf_of(name), &member);
  if (member.rank() < 2 && !member.is_lost()) return;
  if (has_word("weight qweight weight_packed in_proj_weight", leaf_of(name))) module.weight = &member;
  if (member.has_true_shape() && member.bucket() != bucket::quant_scale && leaf_of(name).find("bias") == name.npos)
    add_shape(module, {member.shape().begin(), member.shape().end()});
}

void Base::fuse_experts() {
  std::map<std::string_view, std::pair<std::uint64_t, std::vector<const Module*>>> groups;
  for (auto& [path, module] : modules) {
    const std::string_view expert = parent_of(path);
    const auto number = numbering::number(leaf_of(expert));
    module.is_single_expert = number && leaf_of(parent_of(expert)) == "experts";
    if (!module.is_single_expert) continue;
    auto& [count, first] = groups[parent_of(expert)];
    count = std::max(count, *number + 1);
    if (*number == 0) first.push_back(&module);
  }
  for (const auto& [path, group] : groups) {
    Module& fused = module_at(path);
    for (const Module* matrix : group.second) {
      if (matrix->shapes.empty()) continue;
      const Shape& shape = matrix->shapes.front();
      const auto is_alike = [&](const Module* other) { return other->shapes == matrix->shapes; };
      add_shape(fused, {group.first, shape[0], shape[1]});
      // The gate and the up matrix become one.
      if (group.second.size() <= 3 && std::ranges::count_if(group.second, is_alike) > 1)
        add_shape(fused, {group.first, 2 * shape[0], shape[1]});
    }
  }
}

}  // namespace lens::adapter
