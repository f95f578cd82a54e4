// adapter_config.json, read as PEFT reads it.
#pragma once

#include <map>
#include <memory>

#include "lib/json_walk/json.hpp"
#include "paths.hpp"

namespace re2 {
class RE2;
}

namespace lens::adapter {

using json_walk::Json;

// A setting for which PEFT raises an error, whatever the tensors are.
struct Refusal {
  std::string key;
  std::string why;
};

std::optional<Refusal> refusal_of(const Json& config);
// The key that makes it something else than plain LoRA, or null.
const char* variant_of(const Json& config);

// Which modules have a pair.
class Targets {
 public:
  explicit Targets(const Json& config);

  // Why they cannot be told, or empty.
  [[nodiscard]] std::string_view obstacle() const { return obstacle_; }
  [[nodiscard]] bool is_all_linear() const { return is_all_linear_; }
  [[nodiscard]] const Endings& saved() const { return saved_; }

  // The key that leaves this module without a pair, or null.
  [[nodiscard]] const char* rejection(std::string_view path) const;
  // The entries of `target_parameters` that may lie in this module, as whole paths.
  [[nodiscard]] std::vector<std::string> parameters_in(std::string_view path) const;

 private:
  // A list of endings, or a regular expression.
  struct Selector {
    Endings endings;
    std::shared_ptr<re2::RE2> expression;

    [[nodiscard]] bool matches(std::string_view path) const;
  };

  Selector read_selector(const Json& value);
  void read_layers(const Json& config);
  [[nodiscard]] bool is_in_layers(std::string_view path) const;

  std::string_view obstacle_;
  bool is_all_linear_ = false;
  Selector modules_;
  Selector excluded_;
  Endings saved_;
  std::set<std::int64_t> layers_;
  std::vector<std::shared_ptr<re2::RE2>> layer_patterns_;
  std::multimap<std::string, std::string, std::less<>> parameters_;  // by the ending of their module
};

// The keys of `rank_pattern` or `alpha_pattern`.
class Patterns {
 public:
  explicit Patterns(const Json& object);

  // The position of the first key that matches, or their count. Absent if that depends on one that cannot be evaluated.
  [[nodiscard]] std::optional<std::size_t> first_match(std::string_view path) const;

 private:
  std::size_t count_ = 0;  // up to the first that cannot be evaluated
  bool is_complete_ = true;
  // Some initializations write a key for every module, so keys that are plain paths are looked up.
  std::map<std::string, std::size_t, std::less<>> plain_;
  std::vector<std::pair<std::shared_ptr<re2::RE2>, std::size_t>> expressions_;
};

// `r` and `rank_pattern`.
class Ranks {
 public:
  struct Rank {
    std::uint64_t value;
    const char* key;
  };

  explicit Ranks(const Json& config);

  // Absent if it depends on a pattern that cannot be evaluated.
  [[nodiscard]] std::optional<Rank> of(std::string_view path) const;

 private:
  std::uint64_t default_;
  Patterns patterns_;
  std::vector<std::uint64_t> values_;
};

struct Settings {
  explicit Settings(Json document) : config(std::move(document)), targets(config), ranks(config) {}

  [[nodiscard]] bool is_set(std::string_view key) const;

  Json config;
  Targets targets;
  Ranks ranks;
};

}  // namespace lens::adapter
