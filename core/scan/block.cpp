#include "scan/block.hpp"

#include <array>
#include <cmath>

#include <lens/sdk/dtype.hpp>

namespace lens::core {
namespace {

constexpr std::size_t most_shared = 16;

template <class Stored, class Float, class Convert>
void convert_each(const lens_block& block, Float* __restrict out, Convert convert) {
  const auto* __restrict in = static_cast<const Stored*>(block.data);
  const std::size_t count = block.count;
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<Float>(convert(in[i]));
}

const std::array<float, 256>& byte_values(lens_dtype dtype) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, LENS_F8_E8M0 + 1> all{};
    for (lens_dtype type = 1; type < all.size(); ++type) {
      for (std::uint16_t bits = 0; bits < 256 && traits(type).bytes == 1; ++bits)
        all[type][bits] = pattern_value(type, bits);
    }
    return all;
  }();
  return tables.at(dtype);
}

// hypot calls a number infinite even if its other part is NaN.
double modulus(double real, double imaginary) {
  return std::isnan(real) || std::isnan(imaginary) ? real + imaginary : std::hypot(real, imaginary);
}

template <class Float>
void convert(const lens_block& block, Float* out) {
  const auto as_it_is = [](auto value) { return value; };
  const auto of_pair = [](auto z) { return modulus(z[0], z[1]); };
  switch (block.tensor->dtype) {
    case LENS_U16: return convert_each<std::uint16_t>(block, out, as_it_is);
    case LENS_I16: return convert_each<std::int16_t>(block, out, as_it_is);
    case LENS_U32: return convert_each<std::uint32_t>(block, out, as_it_is);
    case LENS_I32: return convert_each<std::int32_t>(block, out, as_it_is);
    case LENS_U64: return convert_each<std::uint64_t>(block, out, as_it_is);
    case LENS_I64: return convert_each<std::int64_t>(block, out, as_it_is);
    case LENS_F32: return convert_each<float>(block, out, as_it_is);
    case LENS_F64: return convert_each<double>(block, out, as_it_is);
    case LENS_F16: return convert_each<std::uint16_t>(block, out, [](auto bits) { return f16_to_float(bits); });
    case LENS_BF16: return convert_each<std::uint16_t>(block, out, [](auto bits) { return bf16_to_float(bits); });
    case LENS_C64: return convert_each<std::array<float, 2>>(block, out, of_pair);
    case LENS_C128: return convert_each<std::array<double, 2>>(block, out, of_pair);
    case LENS_C32:
      return convert_each<std::array<std::uint16_t, 2>>(
          block, out, [](auto z) { return modulus(f16_to_float(z[0]), f16_to_float(z[1])); });
    default:
      return convert_each<std::uint8_t>(block, out,
                                        [&table = byte_values(block.tensor->dtype)](auto bits) { return table[bits]; });
  }
}

}  // namespace

template <class Float>
const Float* Block::Converted<Float>::get(const lens_block& block) {
  if (values == nullptr) {
    auto* out = reinterpret_cast<Float*>(buffer.data());
    convert(block, out);
    values = out;
  }
  return values;
}

Block::Block() {
  // Reserved here because the callbacks cannot fail. Pages that are never used cost nothing.
  floats_.buffer.reserve(LENS_MAX_BLOCK_ELEMENTS * sizeof(float));
  doubles_.buffer.reserve(LENS_MAX_BLOCK_ELEMENTS * sizeof(double));
  shared_.reserve(most_shared);
  abi_.struct_size = sizeof abi_;
  abi_.host_data = this;
  abi_.as_f32 = [](const lens_block* self) { return static_cast<Block*>(self->host_data)->floats_.get(*self); };
  abi_.as_f64 = [](const lens_block* self) { return static_cast<Block*>(self->host_data)->doubles_.get(*self); };
  abi_.shared = [](const lens_block* self, const char* name, uint64_t (*compute)(void*), void* context) {
    return static_cast<Block*>(self->host_data)->shared(name, compute, context);
  };
}

std::uint64_t Block::shared(std::string_view name, std::uint64_t (*compute)(void*), void* context) {
  for (const auto& [known, value] : shared_) {
    if (known == name) return value;
  }
  const std::uint64_t value = compute(context);
  if (shared_.size() < most_shared) shared_.emplace_back(name, value);
  return value;
}

const lens_block* Block::point_at(const lens_tensor_info* tensor, Range elements, const std::byte* data) {
  abi_.tensor = tensor;
  abi_.first_element = elements.first;
  abi_.count = elements.count;
  abi_.data = data;
  shared_.clear();
  floats_.values = tensor->dtype == LENS_F32 ? reinterpret_cast<const float*>(data) : nullptr;
  doubles_.values = tensor->dtype == LENS_F64 ? reinterpret_cast<const double*>(data) : nullptr;
  return &abi_;
}

}  // namespace lens::core
