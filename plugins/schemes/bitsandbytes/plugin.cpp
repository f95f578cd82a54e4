#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "lib/integer_codes/candidate.hpp"
#include "lib/integer_codes/four_bit.hpp"
#include "lib/quantization/declarations.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::bitsandbytes {
namespace {

using namespace quantization;
using integer::Candidate;
using integer::Refusal;
using integer::Taken;

constexpr std::string_view state_infix = ".quant_state.bitsandbytes__";
// A table of code values is the same in every layer, and is no scale.
constexpr const char* table_tags = tag::zero_start;

std::uint64_t block_size(const Json& state, std::string_view key) {
  const std::int64_t size = state[key].integer().value_or(0);
  if (size <= 0) throw Refusal(fmt::format("its quant_state gives no {}", key));
  return size;
}

integer::Part float_list(const std::optional<Taken>& tensor, std::string_view what, std::uint64_t length) {
  const integer::Part part = floats_of(tensor, what);
  require(*tensor, part.dtype, {length});
  return part;
}

// Gives the weight its true shape, and returns the number of its values.
std::uint64_t read_shape(Candidate& candidate, const Json& state) {
  const Tensor& codes = candidate.codes();
  std::vector<std::uint64_t> shape;
  std::uint64_t count = 1;
  bool is_sound = !state["shape"].members().empty() && state["shape"].members().size() <= LENS_MAX_RANK;
  for (const Json& length : state["shape"].members()) {
    shape.push_back(std::max<std::int64_t>(length.integer().value_or(0), 0));
    is_sound &= shape.back() > 0 && !__builtin_mul_overflow(count, shape.back(), &count);
  }
  if (!is_sound) throw Refusal("its quant_state gives no valid shape");
  if (divide_up(count, 2 * traits(codes.dtype()).bytes) != codes.element_count()) {
    throw Refusal(fmt::format("{}, which does not fit the shape {} in its quant_state", integer::description(codes),
                              bracketed(shape)));
  }
  candidate.weight().shape = shape;
  return count;
}

// Takes all parts first, so that they belong to the weight even if it is refused.
integer::FourBit four_bit_decoder(Candidate& candidate, const Json& state) {
  const std::string leaf(leaf_of(candidate.codes().name()));
  const std::optional<Taken> nested_absmax = candidate.take(leaf + ".nested_absmax", tag::zero_start);
  const std::optional<Taken> nested_table = candidate.take(leaf + ".nested_quant_map", table_tags);
  const bool is_nested = nested_absmax || state["nested_blocksize"];
  const std::optional<Taken> absmax = candidate.take(leaf + ".absmax", is_nested ? record_tags : tag::block_scale);
  const std::optional<Taken> table = candidate.take(leaf + ".quant_map", table_tags);

  if (!state) throw Refusal("its quant_state, which holds its true shape, is missing or cannot be read");
  const std::string& type = candidate.weight().scheme;
  if (!has_word("nf4 fp4", type)) throw Refusal(fmt::format("the bitsandbytes type '{}' is not decoded", type));
  const std::uint64_t count = read_shape(candidate, state);
  integer::FourBit layout{.element_bytes = traits(candidate.codes().dtype()).bytes,
                          .block_size = block_size(state, "blocksize"),
                          .absmax = {},
                          .table = float_list(table, "quant_map", 16)};
  const std::uint64_t blocks = divide_up(count, layout.block_size);
  if (!is_nested) {
    layout.absmax = float_list(absmax, "absmax", blocks);
    return layout;
  }

  if (!absmax) throw Refusal("it has no absmax");
  require(*absmax, LENS_U8, {blocks});
  layout.absmax = absmax->part;
  const std::uint64_t nested_size = block_size(state, "nested_blocksize");
  const std::optional<double> offset = state["nested_offset"].number();
  if (!offset) throw Refusal("its quant_state gives no finite nested_offset");
  layout.nested = {.absmax = float_list(nested_absmax, "nested_absmax", divide_up(blocks, nested_size)),
                   .table = float_list(nested_table, "nested_quant_map", 256),
                   .block_size = nested_size,
                   .offset = static_cast<float>(*offset)};
  return layout;
}

// The free tensor whose name is that of `part` up to `length`.
std::optional<Tensor> owner(const Survey& checkpoint, const Tensor& part, std::size_t length) {
  const std::optional<Tensor> codes = sibling(checkpoint, "", part.name().substr(0, length));
  return codes && is_dtype(codes->dtype()) ? codes : std::nullopt;
}

void add_four_bit(Survey& checkpoint, const Tensor& codes, std::string_view type, const Json& state) {
  Candidate candidate(checkpoint, codes, std::string(type));
  candidate.weight().name = codes.name();
  candidate.take(fmt::format("{}{}{}", leaf_of(codes.name()), state_infix, type), record_tags);
  candidate.add([&] { return four_bit_decoder(candidate, state); });
}

void recognise_four_bit(Survey& checkpoint) {
  std::vector<std::uint64_t> states;
  for (const Tensor& tensor : checkpoint.tensors()) {
    // Without its dot, which every name has many of.
    if (tensor.name().find(std::string_view(state_infix).substr(1)) == std::string_view::npos) continue;
    if (tensor.name().find(state_infix) != std::string_view::npos) states.push_back(tensor.index());
  }
  const std::vector<std::string_view> contents = checkpoint.read_tensors(states);
  for (std::size_t i = 0; i < states.size(); ++i) {
    const Tensor& state = checkpoint.tensors()[states[i]];
    const std::size_t infix = state.name().rfind(state_infix);
    if (const std::optional<Tensor> codes = owner(checkpoint, state, infix)) {
      add_four_bit(checkpoint, *codes, state.name().substr(infix + state_infix.size()), Json::parse(contents[i]));
    }
  }
  // Codes that have lost their state must still not be taken for numbers.
  for (const Tensor& table : checkpoint.tensors()) {
    if (table.element_count() != 16 || !table.name().ends_with(".quant_map") || !checkpoint.is_free(table)) continue;
    if (const std::optional<Tensor> codes = owner(checkpoint, table, table.name().rfind('.'))) {
      add_four_bit(checkpoint, *codes, "bitsandbytes-4bit", Json());
    }
  }
}

// `format` is the content of `weight_format`, which is 0 unless the codes are in a GPU's tiles.
void add_eight_bit(Survey& checkpoint, const Tensor& codes, std::string_view format) {
  Candidate candidate(checkpoint, codes, integer::scheme_name(8));
  const std::optional<Taken> scales = candidate.take_scales("SCB");
  const bool has_format = candidate.take("weight_format", record_tags).has_value();
  candidate.add_layout([&] {
    if (has_format && format.empty()) throw Refusal("its weight_format cannot be read");
    if (format.find_first_not_of('\0') != std::string_view::npos) {
      static constexpr std::array names{"col32", "col_turing", "col_ampere", "unknown"};
      const char* name = names.at(std::min(static_cast<unsigned char>(format.front()) - 1U, 3U));
      throw Refusal(fmt::format("its weight_format is the {} tile layout, which is not decoded", name));
    }
    const integer::Matrix matrix = integer::matrix_of(codes);
    return integer::Layout{.rows = matrix.rows,
                           .columns = matrix.columns,
                           .is_signed = true,
                           .scales = float_list(scales, "SCB", matrix.rows),
                           .scale_factor = 1.0F / 127};
  });
}

void recognise_eight_bit(Survey& checkpoint) {
  std::vector<Tensor> declared;
  std::vector<std::uint64_t> formats;
  for (const Tensor& codes : checkpoint.tensors()) {
    if (codes.dtype() != LENS_I8 || leaf_of(codes.name()) != "weight" || !checkpoint.is_free(codes)) continue;
    if (const std::optional<Tensor> format = sibling(checkpoint, prefix_of(codes.name()), "weight_format")) {
      declared.push_back(codes);
      formats.push_back(format->index());
    } else if (sibling(checkpoint, prefix_of(codes.name()), "SCB")) {
      add_eight_bit(checkpoint, codes, "");
    }
  }
  const std::vector<std::string_view> contents = checkpoint.read_tensors(formats);
  for (std::size_t i = 0; i < declared.size(); ++i) add_eight_bit(checkpoint, declared[i], contents[i]);
}

struct Bitsandbytes {
  static constexpr const char* id = "bitsandbytes";
  static constexpr const char* description = "NF4, FP4 and 8-bit weights of bitsandbytes";
  // Its names are unmistakable, so it need not wait for the others.
  static constexpr int order = -2;
  static constexpr std::array tags{tag::tensor_scale, tag::block_scale, tag::activation_scale, tag::packed,
                                   tag::zero_start};

  static void recognise(Survey& checkpoint) {
    recognise_four_bit(checkpoint);
    recognise_eight_bit(checkpoint);
  }
};

}  // namespace
}  // namespace lens::bitsandbytes

LENS_PLUGIN("bitsandbytes", "Decodes weights that bitsandbytes has quantized",
            lens::scheme<lens::bitsandbytes::Bitsandbytes>())
