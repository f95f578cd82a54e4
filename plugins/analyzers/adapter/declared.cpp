#include "declared.hpp"

namespace lens::adapter {
namespace {

constexpr const char* stays_untrained = "PEFT only warns, and goes on with untrained values.";
constexpr Cause lone_half{rule_id::missing_tensor, "half", "A loader fails, or leaves that half untrained.",
                          "Save or convert the adapter again."};
constexpr Cause unequal_halves{rule_id::config_mismatch, "halves", "They cannot be multiplied.",
                               "Save or convert the adapter again."};
constexpr Cause no_pairs{rule_id::unloadable_names, "no-pairs", stays_untrained, save_again};
constexpr Cause wrong_tokens{rule_id::config_mismatch, "tokens", "PEFT stops with an error.", use_the_runs_config};

void find_lone_half(const Pair& pair, Report& report) {
  if (pair.down != nullptr && pair.up != nullptr) return;
  const char* down = pair.is_embedding ? "lora_embedding_A" : pair.is_peft ? "lora_A" : "down matrix";
  const char* up = pair.is_embedding ? "lora_embedding_B" : pair.is_peft ? "lora_B" : "up matrix";
  const std::string lost = pair.down != nullptr ? up : pair.up != nullptr ? down : fmt::format("{} or {}", down, up);
  report.add(lone_half, *pair.first, fmt::format("{} has no {}", pair.path, lost));
}

// In a grouped convolution, B sees a share of the rank.
bool has_equal_halves(const Pair& pair) {
  const std::uint64_t down = pair.down->shape()[0];
  const std::uint64_t up = pair.up->shape()[1];
  return down == up || (pair.up->rank() > 2 && up > 0 && down % up == 0);
}

std::string shapes_of(const Pair& pair) {
  return fmt::format("{} and {}", bracketed(pair.down->shape()), bracketed(pair.up->shape()));
}

// False if the rank is not known.
bool check_rank(const Pair& pair, const Settings& settings, Report& report) {
  for (const Member* half : {pair.down, pair.up}) {
    if (half == nullptr || half->is_lost() || half->rank() >= 2) continue;
    report.add({rule_id::config_mismatch, "flat", "Sharded training leaves this when parameters are not gathered.",
                save_again},
               *half,
               fmt::format("{} has a half of shape {}, which is no matrix", pair.path, bracketed(half->shape())));
  }
  if (!pair.has_shapes()) return true;
  std::vector<std::string> paths = parameters_of(pair, settings.targets);
  const bool may_stack_experts = !paths.empty();
  if (paths.empty()) paths.push_back(pair.path);
  const std::uint64_t stored = pair.down->shape()[0];
  std::optional<Ranks::Rank> rank;
  for (const std::string& path : paths) {
    rank = settings.ranks.of(path);
    if (!rank) return false;
    const bool fits = stored == rank->value || (may_stack_experts && rank->value > 0 && stored % rank->value == 0);
    if (fits && has_equal_halves(pair)) return true;
  }
  report.add(wrong_rank, stored == rank->value ? *pair.up : *pair.down,
             fmt::format("{} is {} for {}, but its pair has rank {}: {}", rank->key, rank->value, pair.path,
                         stored == rank->value ? pair.up->shape()[1] : stored, shapes_of(pair)));
  return true;
}

void check_target(const Pair& pair, const Targets& targets, bool ties_weights, Report& report) {
  const char* key = targets.rejection(pair.path);
  if (key == nullptr || !parameters_of(pair, targets).empty()) return;
  if (pair.is_nested && targets.rejection(parent_of(pair.path)) == nullptr) return;
  if (ties_weights && !layer_path(pair.path)) return;
  report.add(not_targeted, *pair.first, fmt::format("{} leaves out {}, which has a pair", key, pair.path));
}

// A tensor with one value for each output, which every pair has if `key` is set, and none otherwise.
void check_extra(const Contents& contents, const Settings& settings, const char* key, const char* name,
                 const Member* Pair::*part, Report& report) {
  const bool is_set = settings.is_set(key);
  const Cause cause{rule_id::config_mismatch, key, "The adapter does not load as it was trained.", use_the_runs_config};
  for (const Pair& pair : contents.pairs) {
    const Member* extra = pair.*part;
    if (extra == nullptr) {
      if (is_set && pair.has_shapes() && !pair.is_embedding)
        report.add(cause, *pair.up, fmt::format("{} is true, but {} has no {}", key, pair.path, name));
    } else if (!is_set) {
      report.add(cause, *extra, fmt::format("{} is false, but {} has a {}", key, pair.path, name));
    } else if (pair.has_shapes() && !extra->is_lost() && extra->element_count() != pair.up->shape()[0]) {
      report.add(cause, *extra,
                 fmt::format("{} needs {} values for {}, but its {} has {}", key, pair.up->shape()[0], pair.path, name,
                             extra->element_count()));
    }
  }
}

void check_tokens(const Contents& contents, const Json& indices, const Member& any, Report& report) {
  if (indices.members().empty()) return;
  if (contents.token_rows.empty())
    report.add_beside(wrong_tokens, any, "trainable_token_indices is set, but no trainable_tokens_delta is stored");
  if (indices.type() != json_walk::Type::array) return;
  for (const Member* rows : contents.token_rows) {
    if (rows->is_lost() || rows->rank() != 2 || rows->shape()[0] == indices.members().size()) continue;
    report.add(wrong_tokens, *rows,
               fmt::format("trainable_token_indices lists {}, but {} are stored",
                           counted(indices.members().size(), "token"), rows->shape()[0]));
  }
}

}  // namespace

void check_declared(const Contents& contents, const Settings& settings, const Member& any, Report& report) {
  for (const auto& [tensor, key, fault] : contents.misnamed) {
    report.add({rule_id::unloadable_names, "names", "PEFT does not find such tensors.", save_again}, *tensor,
               fmt::format("The name {} {}", own_name(*tensor), fault));
  }
  if (contents.pairs.empty()) {
    if (settings.config["target_modules"].text() != "dummy-target-modules")
      report.add(no_pairs, any, "peft_type is LORA, but no tensor is named lora_A.weight or lora_B.weight");
    return;
  }
  const std::string_view obstacle = settings.targets.obstacle();
  const bool ties_weights = settings.is_set("ensure_weight_tying");
  std::size_t unranked = 0;
  for (const Pair& pair : contents.pairs) {
    find_lone_half(pair, report);
    if (!check_rank(pair, settings, report)) ++unranked;
    if (obstacle.empty() && contents.misnamed.empty()) check_target(pair, settings.targets, ties_weights, report);
  }
  check_extra(contents, settings, "use_dora", "lora_magnitude_vector", &Pair::magnitude, report);
  check_extra(contents, settings, "lora_bias", "lora_B.bias", &Pair::bias, report);
  check_tokens(contents, settings.config["trainable_token_indices"], any, report);

  report.checked(fmt::format("names, halves{}{} of {}", unranked == 0 ? ", ranks" : "",
                             obstacle.empty() ? ", targets" : "", counted(contents.pairs.size(), "pair")));
  if (!obstacle.empty()) report.not_checked(fmt::format("which modules need a pair, since {}", obstacle));
  if (unranked > 0) {
    report.not_checked(
        fmt::format("the rank of {}, since a key of rank_pattern is beyond RE2's syntax or lens's limits",
                    counted(unranked, "pair")));
  }
  if (!contents.unknown.empty())
    report.not_checked(fmt::format("{} that plain LoRA does not have", counted(contents.unknown.size(), "tensor")));
  if (contents.keeps_default_name)
    report.not_checked("whether your PEFT takes names that keep '.default', as 0.22 does and older releases do not");
}

void check_halves(const Contents& contents, Report& report) {
  // Some variants share one half between modules, and a run that freezes A may save only B.
  const auto may_lack_down = [](const Pair& pair) { return pair.is_peft && pair.down == nullptr; };
  if (contents.has_other_names || !contents.unknown.empty() || std::ranges::all_of(contents.pairs, may_lack_down))
    return;
  for (const Pair& pair : contents.pairs) {
    find_lone_half(pair, report);
    // PEFT has variants whose halves differ, and only its config tells.
    if (!pair.is_peft && pair.has_shapes() && !has_equal_halves(pair))
      report.add(unequal_halves, *pair.up, fmt::format("The halves of {} are {}", pair.path, shapes_of(pair)));
  }
  report.checked(fmt::format("both halves of {}", counted(contents.pairs.size(), "pair")));
}

}  // namespace lens::adapter
