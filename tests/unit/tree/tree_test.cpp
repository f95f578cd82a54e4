#include <doctest/doctest.h>

#include <random>
#include <utility>

#include "commands/tree/hierarchy.hpp"

namespace lens::tree {
namespace {

using Weights = std::vector<Weight>;

Weight vector_of(std::string name, std::uint64_t bytes = 1) {
  return {.name = std::move(name), .dtype = "U8", .shape = {bytes}, .bytes = bytes};
}

// Such as `h.[0-1]x2=6(w=4 b=2)`.
std::string outline(const Node& parent) {
  std::string text;
  for (const Node& node : parent.children) {
    text += (text.empty() ? "" : " ") + node.name + (node.count > 1 ? "x" + std::to_string(node.count) : "");
    text += "=" + std::to_string(node.bytes) + (node.children.empty() ? "" : "(" + outline(node) + ")");
  }
  return text;
}

std::string outline(const Weights& weights, const Arrangement& how = {}) { return outline(arrange(weights, how)); }

void check_sums(const Node& node) {
  std::uint64_t bytes = 0;
  std::uint64_t previous = UINT64_MAX;
  for (const Node& child : node.children) {
    CHECK(child.bytes <= std::exchange(previous, child.bytes));
    bytes += child.bytes;
    check_sums(child);
  }
  CHECK((node.weight != nullptr) == node.children.empty());
  if (node.weight == nullptr) CHECK(bytes == node.bytes);
}

TEST_CASE("like siblings fold, and one that differs in any way does not") {
  Weights weights;
  for (int i = 0; i < 4; ++i) weights.push_back(vector_of("h." + std::to_string(i) + ".w", 2));
  CHECK(outline(weights) == "h.[0-3].wx4=8");
  CHECK(outline(weights, {.folds = false, .depth = 1}) == "h=8");
  SUBCASE("shape") { weights[1].shape = {1, 2}; }
  SUBCASE("dtype") { weights[1].dtype = "I8"; }
  SUBCASE("scheme") { weights[1].scheme = "int8"; }
  SUBCASE("parts") { weights[1].parts = {{"scale", "F32", {1}}}; }
  SUBCASE("loss") { weights[1].is_lost = true; }
  CHECK(outline(weights) == "h=8([0,2-3].wx3=6 1.w=2)");
}

TEST_CASE("experts fold within layers, and each fold keeps its count") {
  Weights weights;
  for (int i = 0; i < 6; ++i)
    weights.push_back(vector_of("layers_" + std::to_string(i / 3) + ".e." + std::to_string(i % 3)));
  CHECK(outline(weights) == "layers_[0-1].ex2=6([0-2]x3=6)");
}

TEST_CASE("weights fold though the text that declares their scheme differs in length") {
  Weights weights{vector_of("h.0.w", 270), vector_of("h.1.w", 271)};
  for (Weight& weight : weights) {
    weight.shape = {200};
    weight.parts = {{"w", "U8", {100, 1}, 100}, {"state", "U8", {weight.bytes - 100}, weight.bytes - 100}};
  }
  CHECK(outline(weights) == "h.[0-1].wx2=541");
  CHECK(arrange(weights, {}).children.at(0).part_bytes == std::vector<std::uint64_t>{200, 341});
}

TEST_CASE("a name can be a tensor and a prefix, or have empty segments") {
  CHECK(outline({vector_of("a.b", 2), vector_of("a", 4), vector_of("a-b", 1), vector_of("a.c", 3)}) ==
        "a=5(c=3 b=2) a=4 a-b=1");
  CHECK(outline({vector_of("a..b", 3), vector_of(".", 2), vector_of("", 1)}) == "a..b=3 .=2 =1");
}

TEST_CASE("a name of 100,000 segments stays whole") {
  std::string name = "a";
  for (int i = 1; i < 100'000; ++i) name += ".a";
  CHECK(outline({vector_of(name)}) == name + "=1");
}

TEST_CASE("whatever the names, children come largest first and sum to their parent") {
  std::mt19937 random(1);
  const std::array words{"a", "b", "0", "1", "2", "x_0", "x_1", "x_0_y_1", "x_1_y_1", "x_1_y_0"};
  for (int round = 0; round < 200; ++round) {
    Weights weights;
    std::uint64_t bytes = 0;
    for (int i = 0; i < 40; ++i) {
      std::string name = words.at(random() % words.size());
      while (random() % 2 == 0) name.append(".").append(words.at(random() % words.size()));
      bytes += weights.emplace_back(vector_of(name, 1 + random() % 2)).bytes;
    }
    const Node root = arrange(weights, {});
    CHECK(root.bytes == bytes);
    CHECK(root.tensors == weights.size());
    check_sums(root);
  }
}

}  // namespace
}  // namespace lens::tree
