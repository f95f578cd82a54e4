// The faults that share a likely cause. A lost shard takes whole layers, some experts and parts of their neighbours.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <lens/sdk/finding.hpp>
#include <set>
#include <string>
#include <vector>

namespace lens::layout {

struct Report {
  const char* key;
  const char* cause;
  std::vector<std::string> faults = {};
  std::vector<std::string> tensors = {};
  std::set<std::string> settings = {};  // that it blames

  [[nodiscard]] Finding finding(const char* rule) const {
    constexpr std::size_t most_spelled_out = 3;
    std::string text;
    for (std::size_t i = 0; i < std::min(faults.size(), most_spelled_out); ++i) text += (i > 0 ? "; " : "") + faults[i];
    if (faults.size() > most_spelled_out) text += fmt::format("; and {} more", faults.size() - most_spelled_out);
    return {.rule = rule, .message = fmt::format("{}. {}", text, cause), .tensors = tensors, .key = key};
  }
};

struct Reports {
  Report lost{"lost",
              "An export may have lost a shard, or saved only one rank's part. Loaders may fill the rest at random."};
  Report excess{"excess", "The config may be another model's, and loaders will drop the excess."};
  Report resized{"resized", "One rank's part of a sharded weight may have been saved for the whole."};
  Report misstated{"misstated", "The config may be stale or another model's, or only one rank's part was saved."};
};

// Only a config that a loader follows proves a fault. Without one, it is a suspicion.
struct Evidence {
  Reports proven{.lost = {"lost", "A loader fails, or fills what is absent at random."},
                 .misstated = {"misstated", "A loader refuses such a weight."}};
  Reports suspected;
  std::set<std::string, std::less<>> misshapen;  // by the config

  Reports& of(bool is_proven) { return is_proven ? proven : suspected; }
};

}  // namespace lens::layout
