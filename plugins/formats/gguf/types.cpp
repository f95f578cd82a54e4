#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "blocks.hpp"

namespace lens::gguf {
namespace {

struct KnownType {
  std::uint32_t id;
  std::string_view name;
  // Only for a type that is not read.
  std::uint32_t values_per_block = 0;
  std::uint32_t bytes_per_block = 0;
};

constexpr auto known_types = std::to_array<KnownType>({
    {0, "F32"},
    {1, "F16"},
    {2, "Q4_0"},
    {3, "Q4_1"},
    {6, "Q5_0"},
    {7, "Q5_1"},
    {8, "Q8_0"},
    {9, "Q8_1"},  // for activations only; its blocks have 36 bytes in ggml, and 40 in the Python package
    {10, "Q2_K"},
    {11, "Q3_K"},
    {12, "Q4_K"},
    {13, "Q5_K"},
    {14, "Q6_K"},
    {15, "Q8_K"},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL"},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M", 256, 56},
    {30, "BF16"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {39, "MXFP4"},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
});

}  // namespace

Type type_of(std::uint32_t id) {
  const auto* const known = std::ranges::find(known_types, id, &KnownType::id);
  if (known == known_types.end()) {
    return {.name = fmt::format("TYPE_{}", id),
            .why_unread = fmt::format("the GGUF type {} is not one that this version of lens knows", id)};
  }
  const std::string name(known->name);
  if (const auto plain = dtype_named(name)) return {name, *plain, 1, static_cast<std::uint32_t>(traits(*plain).bytes)};
  if (const auto encoding = block_encoding(name)) {
    return {name, LENS_F32, encoding->values_per_block, encoding->bytes_per_block, encoding};
  }
  return {.name = name,
          .values_per_block = known->values_per_block,
          .bytes_per_block = known->bytes_per_block,
          .why_unread = "lens has no decoder for the GGUF type " + name};
}

}  // namespace lens::gguf
