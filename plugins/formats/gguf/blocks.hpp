// The block types that lens decodes.
#pragma once

#include <lens/sdk/format.hpp>
#include <optional>
#include <string_view>

namespace lens::gguf {

// Decodes to F32, with the bits that ggml gives. Nothing for a type without a decoder.
std::optional<Encoding> block_encoding(std::string_view type_name);

}  // namespace lens::gguf
