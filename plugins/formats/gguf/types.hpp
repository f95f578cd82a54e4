#pragma once

#include <lens/sdk/format.hpp>
#include <optional>
#include <string>

namespace lens::gguf {

// What a tensor's type id stands for.
struct Type {
  std::string name;
  lens_dtype dtype = LENS_F32;
  std::uint32_t values_per_block = 0;  // both 0 if they are not known
  std::uint32_t bytes_per_block = 0;
  std::optional<Encoding> encoding = std::nullopt;
  std::string why_unread = {};  // empty if it is read

  [[nodiscard]] bool has_size() const { return values_per_block != 0; }
};

Type type_of(std::uint32_t id);

}  // namespace lens::gguf
