#include "lib/pth/encodings.hpp"

#include <fmt/core.h>

#include <cstring>

#include "lib/pth/lazy.hpp"
#include "lib/small_floats/small_floats.hpp"

namespace pth {
namespace {

using pickle::Node;

// value = (code - zero) * scale, with one pair for each channel.
struct Affine {
  std::vector<double> scales;
  std::vector<double> zeros;
};

std::vector<double> load_numbers(const StoredView& stored) {
  const std::string elements = stored.load();
  std::vector<double> numbers(stored.count());
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = torch::value_at(elements, stored.view.type->dtype, i);
  return numbers;
}

double read_number(const Node& node) {
  if (const auto number = node.number()) return *number;
  throw lens::damaged("its scale or zero point is not a number");
}

// A tensor, or in old files a list.
std::function<std::vector<double>()> channel_loader(const Node& node, std::uint64_t channels, const Bind& bind) {
  const auto check = [&](std::uint64_t count) {
    if (count != channels)
      throw lens::damaged(fmt::format("it has {} channels but {} scales or zeros", channels, count));
  };
  if (node.is(pickle::Kind::list)) {
    check(node.items().size());
    std::vector<double> numbers;
    for (const Node* item : node.items()) numbers.push_back(read_number(*item));
    return [numbers] { return numbers; };
  }
  const StoredView stored = bind(node);
  stored.check_loadable();
  check(stored.count());
  return [stored] { return load_numbers(stored); };
}

double code_at(const void* blocks, const torch::ElementType& type, std::size_t index) {
  const auto* bytes = static_cast<const std::uint8_t*>(blocks);
  if (type.dtype == LENS_I8) return static_cast<std::int8_t>(bytes[index]);
  if (type.dtype == LENS_I32) {
    std::int32_t code = 0;
    std::memcpy(&code, bytes + index * sizeof code, sizeof code);
    return code;
  }
  if (type.values_per_element == 1) return bytes[index];
  const unsigned bits = 8 / type.values_per_element;
  return bytes[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

lens::Encoding dequantizer(const torch::View& view, const Bind& bind) {
  if (view.quantizer == nullptr) throw lens::unsupported("it holds quantized codes without their scale");
  const Node& parameters = *view.quantizer;
  const std::string_view scheme = parameters[0].name();
  std::uint64_t run = lens::unknown;  // how many elements in a row share a channel
  std::function<Affine()> load;
  if (scheme == "per_tensor_affine") {
    // Torch narrows this scale before it multiplies.
    load = [affine = Affine{{static_cast<float>(read_number(parameters[1]))}, {read_number(parameters[2])}}] {
      return affine;
    };
  } else if (scheme.starts_with("per_channel_affine")) {
    const std::uint64_t axis = torch::read_size(parameters[3]);
    if (axis >= view.shape.size()) throw lens::damaged("its channel axis is not one of its axes");
    run = torch::element_count({view.shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, view.shape.end()});
    load = [scales = channel_loader(parameters[1], view.shape[axis], bind),
            zeros = channel_loader(parameters[2], view.shape[axis], bind)] {
      return Affine{scales(), zeros()};
    };
  } else {
    throw lens::unsupported(fmt::format("its quantization scheme '{}' is unknown", scheme));
  }

  const torch::ElementType* type = view.type;
  auto lazy = std::make_shared<Lazy<Affine>>(torch::element_count(view.shape), std::move(load));
  return {type->values_per_element, static_cast<std::uint32_t>(type->bytes()),
          [type, run, lazy](const void* blocks, std::size_t block_count, std::uint64_t first, void* out) {
            const std::size_t count = block_count * type->values_per_element;
            const auto affine = lazy->get_for(count);
            for (std::size_t i = 0; i < count;) {
              const std::size_t channel = (first + i) / run % affine->scales.size();
              const std::size_t end = i + std::min<std::uint64_t>(count - i, run - (first + i) % run);
              const double zero = affine->zeros[channel];
              const double scale = affine->scales[channel];
              for (; i < end; ++i)
                static_cast<float*>(out)[i] = static_cast<float>((code_at(blocks, *type, i) - zero) * scale);
            }
          }};
}

// Torch records negation and conjugation as flags, and leaves the stored values as they were.
lens::Encoding sign_changer(const torch::View& view) {
  const lens::DtypeTraits& traits = lens::traits(view.type->dtype);
  const bool is_complex = traits.kind == lens::Kind::complex;
  if (!is_complex && (traits.kind != lens::Kind::floating || traits.bytes == 1)) {
    throw lens::unsupported(fmt::format("it is a negated view of {}", traits.name));
  }
  std::vector<std::uint8_t> mask(traits.bytes);
  if (view.is_negated != (is_complex && view.is_conjugated)) mask.back() = 0x80;
  if (view.is_negated && is_complex) mask[traits.bytes / 2 - 1] = 0x80;
  return {1, static_cast<std::uint32_t>(traits.bytes),
          [mask](const void* blocks, std::size_t count, std::uint64_t /*first*/, void* out) {
            const auto* from = static_cast<const std::uint8_t*>(blocks);
            auto* to = static_cast<std::uint8_t*>(out);
            for (std::size_t i = 0; i < count; ++i) {
              for (const std::uint8_t flip : mask) *to++ = *from++ ^ flip;
            }
          }};
}

}  // namespace

void set_element_type(lens::TensorSpec& spec, const StoredView& stored, const Bind& bind) {
  const torch::View& view = stored.view;
  const torch::ElementType& type = *view.type;
  if (type.values_per_element > 1) {
    if (!view.is_row_major() || (type.coding == torch::Coding::quantized && view.offset != 0)) {
      throw lens::unsupported("it is a strided view of values that share their bytes");
    }
    spec.pieces.front().layout.stride_elements.clear();
  }
  spec.dtype = type.coding == torch::Coding::plain ? type.dtype : lens_dtype{LENS_F32};
  if (type.coding == torch::Coding::quantized) {
    spec.encoding = dequantizer(view, bind);
  } else if (type.coding == torch::Coding::float4) {
    if (spec.shape.empty()) spec.shape.push_back(1);
    spec.shape.back() = lens::checked_multiply(spec.shape.back(), type.values_per_element);
    spec.encoding = small_floats::f4();
  } else if (view.is_negated || (view.is_conjugated && lens::traits(type.dtype).kind == lens::Kind::complex)) {
    spec.encoding = sign_changer(view);
  }
  if (spec.encoding && stored.record.is_big_endian && type.bytes() > 1) {
    throw lens::unsupported("it is both big-endian and quantized, negated or conjugated");
  }
}

}  // namespace pth
