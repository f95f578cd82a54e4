// What the name of a file suggests, given what formats declare.
// Content decides a format; names only pick among the files of a folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <lens/sdk/folder.hpp>

namespace file_names {

// Nothing unless the text consists of digits.
std::optional<std::uint32_t> parse_number(std::string_view text, std::size_t max_digits = 9);

// "model.safetensors", "last.ckpt", "model_best.pth.tar"
bool is_weights(std::string_view name, lens::FileTypes types);
bool has_weights(const lens::Folder& folder);

// "stats.npz"
bool holds_arrays(std::string_view name, lens::FileTypes types);

// "model.safetensors.index.json", "model.safetensors.index.fp16.json"
bool is_index(std::string_view name, lens::FileTypes types);
bool has_index(const lens::Folder& folder);

// What a trainer saves beside the model: "optimizer.pt", "rng_state_3.pth", "training_args.bin", "optimizer_0".
bool is_trainer_state(std::string_view name);

// Also weights as downloaders leave them: "model.pth.1", "model.bin?download=true", or a Hub cache blob.
bool promises_checkpoint(std::string_view name, lens::FileTypes types);

// "model-00002-of-00003.safetensors"
struct ShardName {
  std::string stem;  // "model"
  std::uint32_t number;
  std::uint32_t count;
  std::size_t digits;
  std::string tail;  // "-of-00003.safetensors"

  [[nodiscard]] std::string sibling(std::uint32_t other_number) const;
  [[nodiscard]] std::string unsharded() const;  // "model.safetensors"
};

std::optional<ShardName> as_shard(std::string_view name);
// How many shards the file at this path is one of. 0 unless it is a shard.
std::uint32_t shard_count(std::string_view path);

}  // namespace file_names
