// A checkpoint seen as weights, each with the tensors that are stored for it. Goes by names, dtypes and shapes alone.
#pragma once

#include <array>
#include <bitset>
#include <lens/sdk/tensor.hpp>
#include <string>

namespace lens::quantization {

// What can be stored beside a weight's values. Those up to `format` show that the values are codes.
enum class Part {
  scale,
  global_scale,
  zero_points,
  group_index,
  shape,
  code_table,
  nested_scale,
  nested_table,
  state,
  format,
  input_scale,
  record,
  unrelated
};
constexpr std::size_t part_count = static_cast<std::size_t>(Part::unrelated) + 1;

struct PartSet {
  void add(Part part, bool condition = true) { bits[static_cast<std::size_t>(part)] = has(part) || condition; }
  [[nodiscard]] bool has(Part part) const { return bits[static_cast<std::size_t>(part)]; }
  bool operator==(const PartSet&) const = default;

  std::bitset<part_count> bits;
};

std::string_view noun_of(Part part);

struct Weight {
  std::string_view module;         // fused experts count as a module each, such as "experts.down_proj"
  const Member* values = nullptr;  // plain ones, or codes
  const Member* joined = nullptr;  // what a scheme has made of it
  const Member* first = nullptr;   // any of its tensors
  std::array<const Member*, part_count> parts = {};
  bool is_fused = false;
  bool has_unknown_part = false;  // so its layout is not known either
  bool has_lost_part = false;

  const Member* operator[](Part part) const { return parts.at(static_cast<std::size_t>(part)); }

  // As the unquantized model has it.
  [[nodiscard]] std::string name() const;
  // The same for this weight in every layer and expert.
  [[nodiscard]] std::string role() const;
  [[nodiscard]] bool is_selected() const;
  [[nodiscard]] bool is_plain() const;
  // Whether its name or its parts show that the values mean nothing without a scale.
  [[nodiscard]] bool shows_codes() const;
  // One of: qweight packed-int int8 int4 fp8 nvfp4 mxfp4 mxfp4-blocks bitsandbytes-4bit bitsandbytes-8bit.
  // Empty if it is plain, or stored in another way.
  [[nodiscard]] std::string_view layout() const;
};

bool may_be_codes(const Member& tensor);

// In the order of `members`, which they point into.
std::vector<Weight> weights_of(const std::vector<Member>& members);

}  // namespace lens::quantization
