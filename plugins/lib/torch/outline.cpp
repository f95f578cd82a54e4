#include "lib/torch/outline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "lib/json_walk/json_walk.hpp"
#include "lib/torch/names.hpp"
#include "lib/torch/numpy.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_outline_depth = 12;
constexpr std::size_t max_outline_path_bytes = 1024;
constexpr std::size_t max_outline_bytes = 32 << 20;
// For each entry of the root, so that a long log does not crowd out the optimizer behind it.
constexpr std::size_t max_steps_per_key = 400'000;
constexpr std::size_t max_outline_steps = 1'000'000;
constexpr std::size_t max_members = 4096;
constexpr std::size_t max_listed_scalars = 64;

// Empty unless it is a number, a boolean or a short text.
std::string scalar_json(const Node& node) {
  if (node.is(Kind::boolean)) return node.is_true() ? "true" : "false";
  if (const auto integer = node.integer()) return std::to_string(*integer);
  if (node.is(Kind::text)) return node.size_bytes() <= max_outline_path_bytes ? json_text(node.text()) : "";
  const bool is_numpy = node.callable().path().starts_with("numpy.");
  if (const auto number = is_numpy ? numpy::scalar_value(node) : node.number()) {
    if (std::isnan(*number)) return "\"nan\"";
    return std::isfinite(*number) ? fmt::format("{}", *number) : fmt::format("\"{}\"", *number);
  }
  const bool is_enum = node.callable().name().ends_with("Enum") && node.arguments()[0].is(Kind::integer);
  return is_enum ? scalar_json(node.arguments()[0]) : "";
}

bool is_torch_size(const Node& node) { return node.callable().path() == "torch.Size"; }

// Such as argparse's Namespace, the Trainer's arguments, and accelerate's record of the ranks among them.
bool holds_settings(const Node& object) {
  return topic_of(object) == Topic::record || object.callable().name() == "PartialState";
}

class Outliner {
 public:
  // A container that many share is written out for each, so the pickle's own size sets the budget.
  Outliner(std::uint64_t opcodes, std::string_view prefix)
      : most_steps_(std::min<std::uint64_t>(max_outline_steps, 1024 + 2 * opcodes)),
        most_bytes_(std::min<std::uint64_t>(max_outline_bytes, 48 * most_steps_)),
        path_(prefix) {}

  Outline of(const Node& root) {
    visit(root, 0);
    return std::move(outline_);
  }

 private:
  void visit(const Node& node, std::size_t depth) {
    if (depth == 1) steps_of_key_ = 0;
    if (!spend(1) || depth > max_outline_depth || path_.size() > max_outline_path_bytes) return;
    if (const std::string scalar = scalar_json(node); !scalar.empty()) return add(scalar, outline_.state);
    if (is_torch_size(node)) return visit_list(node.arguments()[0].items(), depth, outline_.sizes);
    if (node.is(Kind::list) || node.is(Kind::tuple)) return visit_list(node.items(), depth, outline_.state);
    const Node& dict = holds_settings(node) ? node.state() : node;
    const Node::Items entries = dict.entries();
    if (entries.empty()) return dict.is(Kind::dict) ? add("{}", outline_.state) : void();
    // DeepSpeed keeps the shape of every parameter.
    if (entries.size() > 2 * max_members && depth > 0 && !is_torch_size(*entries[1])) return;
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      if (entries[i + 1]->callable().name().starts_with("_rebuild") && spend(1)) continue;
      if (steps_ > most_steps_ || (depth > 0 && !spend(0))) return;
      const Segment segment(path_, label(*entries[i], i / 2));
      visit(*entries[i + 1], depth + 1);
    }
  }

  void visit_list(Node::Items items, std::size_t depth, std::string& json) {
    if (!items.empty() && scalar_json(*items.front()).empty()) {
      for (std::size_t i = 0; i < items.size() && items.size() <= max_members && spend(0); ++i) {
        const Segment segment(path_, std::to_string(i));
        visit(*items[i], depth + 1);
      }
      return;
    }
    // It also keeps the padding after every parameter.
    if ((items.size() > max_listed_scalars && path_.find("paddings") == path_.npos) || !spend(items.size())) return;
    std::string list;
    for (const Node* item : items) {
      const std::string scalar = scalar_json(*item);
      if (list.size() > most_bytes_) return;
      list.append(list.empty() ? "" : ",").append(scalar.empty() ? "null" : scalar);
    }
    add('[' + list + ']', json);
  }

  bool spend(std::size_t steps) {
    steps_ += steps;
    steps_of_key_ += steps;
    return steps_ <= most_steps_ && steps_of_key_ <= max_steps_per_key &&
           outline_.state.size() + outline_.sizes.size() <= most_bytes_;
  }

  void add(std::string_view value, std::string& json) const {
    if (const std::string key = path_.empty() ? "" : json_text(path_); !key.empty())
      json.append(json.empty() ? "" : ",").append(key).append(":").append(value);
  }

  std::size_t most_steps_;
  std::size_t most_bytes_;
  std::string path_;
  Outline outline_;
  std::size_t steps_ = 0;
  std::size_t steps_of_key_ = 0;
};

}  // namespace

std::string json_text(std::string_view text) {
  std::string json = json_walk::quoted(text);
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; });
  return is_ascii || !json_walk::check(json) ? json : std::string();
}

Outline outline(const pickle::Document& document, const Node& root, std::string_view prefix) {
  return Outliner(document.opcode_count(), prefix).of(root);
}

}  // namespace torch
