#include "hierarchy.hpp"

#include <algorithm>
#include <lens/text.hpp>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "lib/alignment/names.hpp"
#include "lib/folding/fold.hpp"

namespace lens::tree {
namespace {

// Segment by segment, so that all names under one prefix are neighbours and the prefix itself leads them.
bool segments_less(const Weight* a, const Weight* b) {
  const auto rank = [](char letter) { return letter == '.' ? -1 : static_cast<unsigned char>(letter); };
  const auto [left, right] = std::ranges::mismatch(a->name, b->name);
  return right != b->name.end() && (left == a->name.end() || rank(*left) < rank(*right));
}

// Text that is equal exactly if all that was added is.
struct Signature {
  std::string bytes;

  Signature& operator<<(std::string_view text) {
    bytes.append(std::to_string(text.size())).append(",").append(text);
    return *this;
  }

  Signature& operator<<(std::uint64_t number) { return *this << std::to_string(number); }
  Signature& operator<<(const Shape& shape) { return *this << bracketed(shape); }
};

// Such as the JSON that bitsandbytes stores with each weight, whose length depends on the digits in it.
bool is_short_text(const Part& part) {
  constexpr std::uint64_t max_bytes = 1024;
  return part.dtype == "U8" && part.shape.size() == 1 && part.shape.front() <= max_bytes;
}

void add_copy(Node& node, const Node& copy) {
  node.bytes += copy.bytes;
  node.tensors += copy.tensors;
  for (std::size_t i = 0; i < node.part_bytes.size(); ++i) node.part_bytes[i] += copy.part_bytes[i];
  for (std::size_t i = 0; i < node.children.size(); ++i) add_copy(node.children[i], copy.children[i]);
}

// Siblings of one `structure` have like children in the same order.
struct Draft {
  Node node;
  std::size_t structure;
};

class Builder {
 public:
  Builder(const std::vector<Weight>& weights, bool folds) : folds_(folds) {
    std::unordered_map<std::string, std::string_view> targets;
    for (const Weight& weight : weights) {
      if (!folds || weight.tied_to.empty()) continue;
      const auto [target, is_new] = targets.try_emplace(folding::family_of(weight.name), weight.tied_to);
      if (target->second != weight.tied_to) tied_to_many_.insert(target->first);
    }
  }

  // `weights` are sorted, and share their first `offset` bytes.
  Draft branch(std::string_view name, std::span<const Weight* const> weights, std::size_t offset, std::size_t level) {
    std::vector<Draft> children;
    while (!weights.empty()) {
      const std::string_view whole = weights.front()->name;
      const std::size_t dot = level + 1 < max_segments ? whole.find('.', offset) : std::string_view::npos;
      if (dot == std::string_view::npos) {
        children.push_back(leaf(whole.substr(offset), *weights.front()));
        weights = weights.subspan(1);
        continue;
      }
      const auto is_below = [&](const Weight* weight) { return weight->name.starts_with(whole.substr(0, dot + 1)); };
      const auto size = static_cast<std::size_t>(std::ranges::find_if_not(weights, is_below) - weights.begin());
      children.push_back(branch(whole.substr(offset, dot - offset), weights.first(size), dot + 1, level + 1));
      weights = weights.subspan(size);
    }
    return join(name, folds_ ? folded(std::move(children)) : std::move(children));
  }

 private:
  Draft leaf(std::string_view name, const Weight& weight) {
    Node node{.name = std::string(name), .bytes = weight.bytes, .tensors = 1, .weight = &weight};
    const bool has_many_targets = !weight.tied_to.empty() && tied_to_many_.contains(folding::family_of(weight.name));
    node.tied_to = has_many_targets ? folding::family_of(weight.tied_to) : weight.tied_to;
    Signature signature;
    signature << "leaf" << weight.dtype << weight.shape << weight.scheme << node.tied_to;
    signature << (weight.is_lost ? "lost" : weight.is_undecodable ? "undecodable" : "whole");
    for (const Part& part : weight.parts) {
      signature << folding::family_of(part.name) << part.dtype << (is_short_text(part) ? Shape() : part.shape);
      node.part_bytes.push_back(part.bytes);
    }
    return {std::move(node), number_of(signature)};
  }

  Draft join(std::string_view name, std::vector<Draft> children) {
    std::ranges::sort(children, [](const Draft& a, const Draft& b) {
      return std::tie(a.node.name, a.structure) < std::tie(b.node.name, b.structure);
    });
    Node node{.name = std::string(name)};
    Signature signature;
    for (Draft& child : children) {
      signature << child.node.name << child.node.count << child.structure;
      node.bytes += child.node.bytes;
      node.tensors += child.node.tensors;
      node.children.push_back(std::move(child.node));
    }
    return {std::move(node), number_of(signature)};
  }

  static std::vector<Draft> folded(std::vector<Draft> siblings) {
    std::map<std::size_t, std::vector<Draft*>> by_structure;
    for (Draft& sibling : siblings) by_structure[sibling.structure].push_back(&sibling);
    std::vector<Draft> result;
    for (const auto& [structure, alike] : by_structure) {
      if (alike.size() == 1) {
        result.push_back(std::move(*alike.front()));
        continue;
      }
      std::vector<std::string> names;
      for (const Draft* sibling : alike) names.push_back(sibling->node.name);
      for (folding::Folded& line : folding::fold(names, SIZE_MAX)) {
        Node& node = result.emplace_back(std::move(*alike[line.positions.front()])).node;
        for (const std::size_t copy : std::span(line.positions).subspan(1)) add_copy(node, alike[copy]->node);
        node.name = std::move(line.text);
        node.count = line.count;
      }
    }
    return result;
  }

  std::size_t number_of(const Signature& signature) {
    return structures_.try_emplace(signature.bytes, structures_.size()).first->second;
  }

  bool folds_;
  std::unordered_set<std::string> tied_to_many_;  // families of names
  std::unordered_map<std::string, std::size_t> structures_;
};

// Two folds stay on two lines, so that each keeps its count.
void collapse_chain(Node& node) {
  while (node.children.size() == 1 && (node.count == 1 || node.children.front().count == 1)) {
    Node child = std::move(node.children.front());
    child.name = node.name + "." + child.name;
    child.count *= node.count;
    node = std::move(child);
  }
}

bool is_listed_before(const Node& a, const Node& b) {
  if (a.bytes != b.bytes) return a.bytes > b.bytes;
  return alignment::natural_less(a.name, b.name);
}

void finish_children(Node& parent, std::size_t depth) {
  if (depth == 0) parent.children.clear();
  for (Node& node : parent.children) {
    collapse_chain(node);
    finish_children(node, depth - 1);
  }
  std::ranges::stable_sort(parent.children, is_listed_before);
}

}  // namespace

Node arrange(const std::vector<Weight>& weights, const Arrangement& arrangement) {
  std::vector<const Weight*> sorted;
  sorted.reserve(weights.size());
  for (const Weight& weight : weights) sorted.push_back(&weight);
  std::ranges::stable_sort(sorted, segments_less);
  Node root = Builder(weights, arrangement.folds).branch("", sorted, 0, 0).node;
  finish_children(root, arrangement.depth);
  return root;
}

}  // namespace lens::tree
