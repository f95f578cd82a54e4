#include "lora.hpp"

#include <fmt/core.h>

#include <cmath>
#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "experts.hpp"

namespace lens::adapter {
namespace {

// Empty for what PEFT merges as the base plus the product.
std::string_view other_method(const Json& config) {
  if (const char* key = variant_of(config)) return key;
  const std::string_view start = config["init_lora_weights"].text();
  // The others take a part of the base out before training.
  if (!start.empty() && !has_word("gaussian eva orthogonal", lowered(start))) return "init_lora_weights";
  for (const Json& member : config.members()) {
    const std::string_view key = member.key();
    const bool is_variant = key.starts_with("use_") || key.ends_with("_config") ||
                            has_word("alora_invocation_tokens layer_replication", key);
    const bool is_harmless = has_word(
        "use_dora use_rslora runtime_config eva_config velora_config loftq_config corda_config astra_config "
        "lora_ga_config",
        key);
    if (is_variant && !is_harmless && member.is_true()) return key;
  }
  return {};
}

}  // namespace

Json document_at(std::span<const Document> documents, std::string_view name, std::string_view prefix) {
  for (const Document& document : documents) {
    if (document.name == name && document.prefix == prefix) return Json::parse(document.json);
  }
  return {};
}

Lora::Lora(const Input& input)
    : name_(input.name()),
      members_(input.weights()),
      contents_(choose_group(), false),
      config_(document_at(input.documents(), document_name::adapter_config, prefix_)),
      header_config_(document_at(input.documents(), document_name::lora_metadata, prefix_)) {
  if (config_) settings_.emplace(config_);
  for (const Replacement& one : contents_.replacements) {
    if (is_alpha(*one.tensor)) alphas_.emplace(parent_of(one.path), one.tensor);
  }
  require_plain_lora();
}

// A Trainer's save also holds optimizer state, and further adapters lie in subfolders.
std::vector<const Member*> Lora::choose_group() {
  std::set<std::string_view> prefixes;
  for (const Member& member : members_) {
    if (member.bucket() == bucket::adapter && !member.is_side()) prefixes.insert(member.prefix());
  }
  if (prefixes.empty()) throw refusal("it holds no LoRA matrices");
  if (prefixes.size() > 1 && !prefixes.contains("")) throw refusal("it holds several adapters. Name the folder of one");
  prefix_ = *prefixes.begin();
  std::vector<const Member*> group;
  for (const Member& member : members_) {
    if (member.prefix() == prefix_ && is_model_tensor(member)) group.push_back(&member);
  }
  return group;
}

void Lora::require_plain_lora() const {
  if (config_) {
    if (const auto refused = refusal_of(config_))
      throw refusal(fmt::format("PEFT refuses its adapter_config.json, since {} {}", refused->key, refused->why));
    if (const std::string_view key = other_method(config_); !key.empty())
      throw refusal(fmt::format("with its {}, a merge is not the base plus the adapter", key));
  }
  if (contents_.has_other_names)
    throw refusal("its tensors carry the names of several adapters. Save one with save_pretrained");
  const Member* strange = contents_.unknown.empty() ? nullptr : contents_.unknown.front();
  // Only PEFT saves whole modules.
  for (const Replacement& one : contents_.replacements) {
    if (!config_ && !is_alpha(*one.tensor) && !one.tensor->is_excluded()) strange = one.tensor;
  }
  if (!config_ && !contents_.pairs.empty() && own_name(*contents_.pairs.front().first).starts_with(peft_prefix) &&
      alphas_.empty())
    throw refusal("its scale is in adapter_config.json. Name the folder that holds both files");
  if (strange != nullptr)
    throw refusal(fmt::format("{} is no part of plain LoRA, rsLoRA or PEFT's DoRA", strange->name()));
}

bool Lora::is_alpha(const Member& tensor) const {
  return !config_ && leaf_of(tensor.name()) == "alpha" && tensor.element_count() == 1;
}

void Lora::require_whole(const Pair& pair) const {
  const auto broken = [&](std::string_view how) {
    return refusal(fmt::format("the pair of {} {}. `lens analyze` on the adapter says more", pair.path, how));
  };
  if (!pair.has_shapes() || pair.down->element_count() == 0 || pair.up->element_count() == 0)
    throw broken("lacks a half");
  const std::uint64_t rank = pair.down->shape()[0], out = pair.up->shape()[0];
  if (pair.up->element_count() != out * rank)
    throw broken("has halves of different ranks, or is for a grouped convolution");
  for (const Member* part : {pair.magnitude, pair.bias}) {
    if (part != nullptr && part->element_count() != out) throw broken("has a vector of another width");
  }
  if (settings_ && is_set("use_dora") != (pair.magnitude != nullptr)) throw broken("contradicts use_dora");
}

std::vector<std::string> Lora::parameters_of(const Pair& pair) const {
  return settings_ ? adapter::parameters_of(pair, settings_->targets) : std::vector<std::string>();
}

Lora::Scale Lora::scale_of(std::string_view path, std::uint64_t stored_rank) const {
  if (const auto declared = settings_ ? settings_->ranks.of(path) : std::nullopt;
      declared && declared->value != stored_rank) {
    throw refusal(fmt::format("the pair of {} has rank {}, but {} is {}. Use the config that was saved with it", path,
                              stored_rank, declared->key, declared->value));
  }
  const auto rank = static_cast<double>(stored_rank);
  if (const auto alpha = alphas_.find(path); alpha != alphas_.end()) return {1 / rank, alpha->second};

  const std::string component(config_ ? "" : path.substr(0, path.find('.') + 1));
  const std::string bare = header_config_[component + "lora_alpha"] ? component : "";
  const Json& config = config_ ? config_ : header_config_;
  if (!config_ && !config[bare + "lora_alpha"]) return {1};
  const Json& patterns = config[bare + "alpha_pattern"];
  const auto position = alpha_patterns_.try_emplace(bare, patterns).first->second.first_match(path.substr(bare.size()));
  if (!position) throw refusal("a key of its alpha_pattern is beyond RE2's syntax or lens's limits");
  const auto alpha = *position < patterns.members().size() ? patterns.members()[*position].number()
                                                           : config[bare + "lora_alpha"].number().value_or(8);
  if (!alpha) throw refusal("a value of its alpha_pattern is no number");
  return {*alpha / (config[bare + "use_rslora"].is_true() ? std::sqrt(rank) : rank)};
}

Lora::Tokens Lora::tokens_of(const Member& rows) const {
  std::string_view path = own_name(rows);
  path = path.substr(0, std::min(path.find(".token_adapter"), path.find(".trainable_tokens_delta")));
  if (path.starts_with(peft_prefix)) path.remove_prefix(peft_prefix.size());
  const Json* indices = &config_["trainable_token_indices"];
  for (const Json& member : indices->members()) {
    if (!member.key().empty() && path.ends_with(member.key())) indices = &member;
  }
  Tokens tokens{std::string(path), {}};
  for (const Json& index : indices->members())
    tokens.rows.push_back(static_cast<std::uint64_t>(index.integer().value_or(-1)));
  if (tokens.rows.empty() || rows.rank() != 2 || rows.shape()[0] != tokens.rows.size())
    throw refusal(fmt::format("trainable_token_indices does not fit {}", rows.name()));
  return tokens;
}

Error Lora::refusal(std::string_view why) const {
  return unsupported(fmt::format("cannot check a merge of {}: {}.", name_, why));
}

}  // namespace lens::adapter
