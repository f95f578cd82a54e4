#include "lib/torch/subclass_records.hpp"

#include <fmt/core.h>

#include <map>
#include <unordered_map>

#include <lens/text.hpp>

#include "lib/json_walk/json_walk.hpp"
#include "lib/torch/view.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

// Each is several times what torchao uses. A subclass with more attributes keeps only the first.
constexpr std::size_t max_subclass_attributes = 64;
constexpr std::size_t max_subclass_word_bytes = 128;
constexpr int max_subclass_depth = 8;
constexpr std::size_t max_subclass_records_bytes = 256 << 20;

bool is_torchao_tensor(const Node& node) {
  const Call call = Call::of(node);
  return call.torch_name() == "_rebuild_wrapper_subclass" && call.arguments[0].path().starts_with("torchao.");
}

Node::Items subclass_attributes(const Node& subclass) {
  const Node& state = subclass.arguments()[3];
  const Node::Items entries = (state.is(Kind::tuple) ? state[0] : state).entries();
  return entries.first(std::min(entries.size(), 2 * max_subclass_attributes));
}

bool is_rebuilt_tensor(const Node& node) { return Call::of(node).torch_name().starts_with("_rebuild"); }

std::string subclass_word(std::string_view text) { return json_walk::quoted(text.substr(0, max_subclass_word_bytes)); }

// Empty unless it is a flag, an integer, a few integers, a word, a dtype or an enum.
std::string attribute_json(const Node& value) {
  if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
  if (const auto integer = value.integer()) return std::to_string(*integer);
  if (value.is(Kind::text)) return subclass_word(value.text());
  if (value.module() == "torch") return fmt::format(R"({{"_data":{}}})", subclass_word(value.name()));
  const Node& arguments = value.arguments();
  // Python pickles an enum by its value, or in some versions by its name.
  if (value.callable().path().starts_with("torchao.") && arguments.items().size() == 1 &&
      arguments[0].is(Kind::integer))
    return fmt::format(R"({{"_data":{}}})", arguments[0].integer().value_or(0));
  if (value.callable().name() == "getattr") return fmt::format(R"({{"_data":{}}})", subclass_word(arguments[1].text()));
  const Node::Items items = (value.callable().path() == "torch.Size" ? arguments[0] : value).items();
  if (items.empty() || items.size() > LENS_MAX_RANK) return "";
  std::vector<std::string> numbers;
  for (const Node* item : items)
    numbers.push_back(item->integer() ? std::to_string(item->integer().value_or(0)) : "null");
  return '[' + lens::joined(numbers, ",") + ']';
}

std::string subclass_record(const Node& subclass) {
  const Node& arguments = Call::of(subclass).arguments;
  std::vector<std::string> data;
  std::vector<std::string> parts;
  const auto add = [&](std::string_view key, const Node& value) {
    if (is_rebuilt_tensor(value)) return parts.push_back(subclass_word(key));
    if (const std::string json = attribute_json(value); !json.empty()) data.push_back(subclass_word(key) + ':' + json);
  };
  add("shape", arguments[2]);
  const Node::Items entries = subclass_attributes(subclass);
  for (std::size_t i = 0; i < entries.size(); i += 2) add(entries[i]->text(), *entries[i + 1]);
  return fmt::format(R"({{"_type":{},"_data":{{{}}},"_tensor_data_names":[{}]}})", subclass_word(arguments[0].name()),
                     lens::joined(data, ","), lens::joined(parts, ","));
}

struct SubclassSlot {
  const Node* owner;
  std::string_view key;
};

// Where each part is held. Tied weights share their parts and are alike, so the first stands for all.
std::unordered_map<const Node*, SubclassSlot> subclass_slots(const pickle::Document& document) {
  std::unordered_map<const Node*, SubclassSlot> slots;
  for (const Node* object : document.objects()) {
    if (!is_torchao_tensor(*object)) continue;
    const Node::Items entries = subclass_attributes(*object);
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Node* part = entries[i + 1];
      if (!is_rebuilt_tensor(*part)) continue;
      if (Call::of(*part).torch_name().starts_with("_rebuild_parameter")) part = &Call::of(*part).arguments[0];
      slots.try_emplace(part, SubclassSlot{object, entries[i]->text()});
    }
  }
  return slots;
}

}  // namespace

std::string subclass_records(const pickle::Document& document, const std::vector<Leaf>& leaves) {
  const auto slots = subclass_slots(document);
  if (slots.empty()) return "";
  std::map<std::string_view, const Node*> found;
  for (const Leaf& leaf : leaves) {
    std::string_view name = leaf.name;
    auto slot = slots.find(leaf.node);
    for (int depth = 0; slot != slots.end() && depth < max_subclass_depth; ++depth) {
      const auto [owner, key] = slot->second;
      if (!name.ends_with(key)) break;
      name.remove_suffix(std::min(name.size(), key.size() + 1));
      found.try_emplace(name, owner);
      slot = slots.find(owner);
    }
  }
  std::string members;
  for (const auto& [name, subclass] : found) {
    members.append(members.empty() ? "{" : ",")
        .append(json_walk::quoted(name))
        .append(":")
        .append(subclass_record(*subclass));
    if (members.size() > max_subclass_records_bytes)
      throw lens::unsupported("the attributes of torchao's tensors are above the limit of 256 MiB. Save it in shards.");
  }
  return members.empty() ? members : members + '}';
}

}  // namespace torch
