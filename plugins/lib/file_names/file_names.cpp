#include "file_names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <lens/sdk/tensor.hpp>

#include "lib/hashes/hashes.hpp"

namespace file_names {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view shard_separator = "-of-";
constexpr std::size_t max_shard_digits = 6;

std::string_view extension(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? std::string_view() : name.substr(dot + 1);
}

bool consists_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

}  // namespace

std::optional<std::uint32_t> parse_number(std::string_view text, std::size_t max_digits) {
  if (!consists_of(text, digits) || text.size() > max_digits) return std::nullopt;
  return static_cast<std::uint32_t>(std::stoul(std::string(text)));
}

bool is_weights(std::string_view name, lens::FileTypes types) {
  constexpr std::uint32_t kinds = LENS_TYPE_WEIGHTS | LENS_TYPE_ARRAYS | LENS_TYPE_EXPORT;
  return types.is(name, kinds) || (name.ends_with(".tar") && types.is(name.substr(0, name.size() - 4), kinds));
}

bool has_weights(const lens::Folder& folder) {
  return std::ranges::any_of(folder.files(), [&](const auto& file) { return is_weights(file, folder.file_types()); });
}

bool holds_arrays(std::string_view name, lens::FileTypes types) {
  return types.is(name, LENS_TYPE_ARRAYS) && !types.is(name, LENS_TYPE_WEIGHTS);
}

bool is_index(std::string_view name, lens::FileTypes types) {
  const std::size_t mark = name.rfind(".index.");
  if (mark == std::string_view::npos || !name.ends_with(".json")) return false;
  // Older diffusers put the variant first: "model.safetensors.fp16.index.json".
  const std::string_view indexed = name.substr(0, mark);
  return is_weights(indexed, types) || is_weights(indexed.substr(0, indexed.rfind('.')), types);
}

bool has_index(const lens::Folder& folder) {
  return std::ranges::any_of(folder.files(), [&](const auto& file) { return is_index(file, folder.file_types()); });
}

bool is_trainer_state(std::string_view name) {
  constexpr std::array<std::string_view, 13> stems{
      "optimizer",     "scheduler", "lr_scheduler",  "scaler",      "training_args",     "trainer_state", "rng_state",
      "random_states", "sampler",   "dl_state_dict", "extra_state", "custom_checkpoint", "optim"};
  // Stable-Baselines3 saves these beside policy.pth.
  if (name.ends_with(".optimizer.pth") || name == "ent_coef_optimizer.pth" || name == "pytorch_variables.pth")
    return true;
  return std::ranges::any_of(stems, [&](std::string_view stem) {
    return name.starts_with(stem) && (name.size() == stem.size() || consists_of(name.substr(stem.size(), 1), "._-"));
  });
}

bool promises_checkpoint(std::string_view name, lens::FileTypes types) {
  name = name.substr(0, name.find('?'));
  const std::string_view last = extension(name);
  if (consists_of(last, digits) || lens::has_word("incomplete part crdownload tmp", last)) {
    name.remove_suffix(last.size() + 1);
  }
  return is_weights(name, types) || is_index(name, types) || types.is(name, LENS_TYPE_PIECE) || hashes::is_sha256(name);
}

std::string ShardName::sibling(std::uint32_t other_number) const {
  return fmt::format("{}-{:0{}}{}", stem, other_number, digits, tail);
}

std::string ShardName::unsharded() const { return stem + tail.substr(tail.find('.')); }

std::optional<ShardName> as_shard(std::string_view name) {
  const std::size_t separator = name.rfind(shard_separator);
  if (separator == std::string_view::npos || separator == 0) return std::nullopt;
  const std::size_t dash = name.rfind('-', separator - 1);
  const std::size_t dot = name.find('.', separator);
  if (dash == std::string_view::npos || dot == std::string_view::npos) return std::nullopt;
  const std::size_t count_start = separator + shard_separator.size();
  const std::string_view number_text = name.substr(dash + 1, separator - dash - 1);
  const auto number = parse_number(number_text, max_shard_digits);
  const auto count = parse_number(name.substr(count_start, dot - count_start), max_shard_digits);
  if (!number || !count) return std::nullopt;
  return ShardName{std::string(name.substr(0, dash)), *number, *count, number_text.size(),
                   std::string(name.substr(separator))};
}

std::uint32_t shard_count(std::string_view path) {
  const auto shard = as_shard(path.substr(path.rfind('/') + 1));
  return shard ? shard->count : 0;
}

}  // namespace file_names
