// Bytes and text whose meaning only their owner knows. Could they be a model?
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/torch/topics.hpp"

namespace torch {

// Shorter strings are names, ids and digests.
inline constexpr std::size_t min_opaque_bytes = 33;
// No less can be a model, even under a name that says so.
inline constexpr std::uint64_t min_named_model_bytes = 256;
// So much of a string is read to judge it.
inline constexpr std::size_t sample_bytes = 64 << 10;

// Whether it begins like a pickle, a ZIP archive, an .npy file or safetensors.
bool begins_like_a_file(std::string_view head);

// Whether it is binary, or text that is largely digits or base64. Logs are, so under a record only binary counts.
bool looks_like_data(std::string_view content, Topic topic);

struct Opaque {
  std::string_view name;
  Topic topic;
  std::uint64_t size_bytes;
  std::string_view start;  // all of it, or its first `sample_bytes`

  [[nodiscard]] bool could_hold_weights() const;
};

}  // namespace torch
