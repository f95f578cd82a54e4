// Equal layers and experts are classified once, which must change no class.
#include <doctest/doctest.h>

#include <random>

#include "checkpoint.hpp"

namespace {

// What an item may hold. The class of most depends on what stands beside it.
const std::vector<std::string> held{"up.weight 8x4",        "up.weight 8x6",    "up.weight_scale 8",
                                    "up.weight 8x4 I8",     "up.bias 8",        "norm.weight 4",
                                    "unit.weight 4",        "unit.bias 4",      "blocks.2.fc.weight 4x4",
                                    "up.lora_A.weight 2x4", "conv.weight 4x4x3"};

void check_items(const std::string& list, std::mt19937& random) {
  std::vector<std::vector<std::string>> items;
  std::vector<std::string> all;
  const std::array<std::uint64_t, 2> choices{random(), random()};
  for (const int number : {0, 1, 2, 10, 11, 32}) {
    const std::uint64_t choice = choices[random() % 2];
    items.emplace_back();
    for (std::size_t i = 0; i < held.size(); ++i) {
      if ((choice >> i & 1) != 0)
        items.back().push_back(all.emplace_back(list + std::to_string(number) + '.' + held[i]));
    }
  }
  const std::vector<lens::Class> together = classify(all);
  auto got = together.begin();
  for (const std::vector<std::string>& item : items) {
    for (const lens::Class& alone : classify(item)) {
      CHECK(got->bucket + got->component + got->role + got->tags ==
            alone.bucket + alone.component + alone.role + alone.tags);
      CHECK(got++->layer == alone.layer);
    }
  }
}

TEST_CASE("a layer or an expert has the classes among its like that it has alone") {
  std::mt19937 random(1);
  for (const char* list :
       {"model.layers.", "h.", "model.layers.7.mlp.experts.", "local_experts.", "net.", "stage2.blocks."}) {
    for (int round = 0; round < 20; ++round) check_items(list, random);
  }
}

}  // namespace
