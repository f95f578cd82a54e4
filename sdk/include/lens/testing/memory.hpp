// Tensors in memory, in the forms that the C interface gives to an analyzer.
#pragma once

#include "data.hpp"

namespace lens::testing::detail {

template <class Stored>
Stored load(const std::byte* at) {
  Stored value{};
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline double value_at(lens_dtype dtype, const std::byte* at) {
  const auto modulus = [&](lens_dtype part) {
    const double real = value_at(part, at);
    const double imaginary = value_at(part, at + traits(part).bytes);
    return std::isnan(real) || std::isnan(imaginary) ? real + imaginary : std::hypot(real, imaginary);
  };
  switch (dtype) {
    case LENS_U32: return load<std::uint32_t>(at);
    case LENS_I32: return load<std::int32_t>(at);
    case LENS_U64: return static_cast<double>(load<std::uint64_t>(at));
    case LENS_I64: return static_cast<double>(load<std::int64_t>(at));
    case LENS_F32: return load<float>(at);
    case LENS_F64: return load<double>(at);
    case LENS_C32: return modulus(LENS_F16);
    case LENS_C64: return modulus(LENS_F32);
    case LENS_C128: return modulus(LENS_F64);
    default: return pattern_value(dtype, traits(dtype).bytes == 1 ? load<std::uint8_t>(at) : load<std::uint16_t>(at));
  }
}

inline lens_tensor_info info_of(const Input& input, std::size_t index) {
  lens_tensor_info info{};
  info.struct_size = sizeof info;
  info.element_count = 1;
  for (const std::uint64_t extent : input.shape) info.element_count = checked_multiply(info.element_count, extent);
  if (!is_dtype(input.dtype) || input.bytes.size() != checked_multiply(info.element_count, traits(input.dtype).bytes)) {
    throw failure("the data of '" + input.name + "' does not fit its dtype and shape");
  }
  if (traits(input.dtype).kind == Kind::floating) {
    info.flags = LENS_INFO_FLOATING;
    if (!has_word("optimizer buffer quant_scale", input.bucket)) info.flags |= LENS_INFO_IN_GLOBAL;
  }
  info.index = index;
  info.name = lens::to_c(input.name);
  info.dtype_name = lens::to_c(traits(input.dtype).name);
  info.dtype = input.dtype;
  info.rank = static_cast<std::uint32_t>(input.shape.size());
  info.shape = input.shape.data();
  info.bucket = lens::to_c(input.bucket);
  info.component = lens::to_c(input.component);
  info.role = lens::to_c(input.role);
  info.tags = lens::to_c(input.tags);
  info.layer = input.layer;
  info.argument = lens::to_c(input.argument);
  return info;
}

// Holds a copy of its elements, so that a sanitizer sees a read past a block, or after `update`.
class MemoryBlock {
 public:
  MemoryBlock(const Input& input, const lens_tensor_info* info, std::uint64_t first, std::size_t count) {
    const std::size_t width = traits(input.dtype).bytes;
    const std::span<const std::byte> stored = std::span(input.bytes).subspan(first * width, count * width);
    bytes_.assign(stored.begin(), stored.end());
    for (std::size_t i = 0; i < count; ++i) doubles_.push_back(value_at(input.dtype, &bytes_[i * width]));
    floats_.assign(doubles_.begin(), doubles_.end());
    if (input.other) other_ = std::make_unique<MemoryBlock>(*input.other, info->other, first, count);
    abi_ = {sizeof abi_,
            this,
            info,
            first,
            count,
            bytes_.data(),
            [](const lens_block* self) { return static_cast<const MemoryBlock*>(self->host_data)->floats_.data(); },
            [](const lens_block* self) { return static_cast<const MemoryBlock*>(self->host_data)->doubles_.data(); },
            other_ ? other_->abi() : nullptr,
            [](const lens_block*, const char*, uint64_t (*compute)(void*), void* context) { return compute(context); }};
  }
  MemoryBlock(const MemoryBlock&) = delete;
  MemoryBlock& operator=(const MemoryBlock&) = delete;

  [[nodiscard]] const lens_block* abi() const { return &abi_; }

 private:
  std::vector<std::byte> bytes_;
  std::vector<double> doubles_;
  std::vector<float> floats_;
  std::unique_ptr<MemoryBlock> other_;
  lens_block abi_{};
};

}  // namespace lens::testing::detail
