#include "factor_band.hpp"

#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"
#include "transposition.hpp"

namespace lens::integer {
namespace {

using quantization::divide_up;
using Word = std::uint32_t;

// GPTQModel takes one from every field of a word in a single subtraction, so a zero point of 0 borrows from its
// neighbour. Where fields straddle words, it takes one from each by itself.
void unpack_zero_points(ZeroPoints kind, unsigned bits, std::span<Word> words, std::span<std::uint8_t> out) {
  const unsigned mask = (1U << bits) - 1;
  const bool straddles = word_bits % bits != 0;
  if (kind == ZeroPoints::gptq_v1 && !straddles) {
    for (Word& word : words) word += ~Word{0} / mask;
  }
  unpack(reinterpret_cast<const std::uint8_t*>(words.data()), bits, out);
  if (kind == ZeroPoints::gptq_v1 && straddles) {
    for (std::uint8_t& field : out) field = static_cast<std::uint8_t>((field + 1U) & mask);
  }
}

}  // namespace

FactorBand::FactorBand(const Layout& layout, const Parts& parts, Rows rows) : layout_(layout) {
  rows_.first = rows.first / layout.rows_per_scale;
  rows_.count = divide_up(rows.end(), layout.rows_per_scale) - rows_.first;
  const std::vector<float> scales = read_grid(parts, layout.scales);
  const float middle = layout.zero_points == ZeroPoints::none ? 0 : static_cast<float>(1U << (layout.bits - 1));
  factors_.resize(scales.size());
  for (std::size_t i = 0; i < scales.size(); ++i) factors_[i] = {scales[i] * layout.scale_factor, middle};
  if (layout.offsets) offsets_ = read_grid(parts, *layout.offsets);
  if (layout.zero_points == ZeroPoints::plain) {
    read_plain_zero_points(parts);
  } else if (layout.zero_points != ZeroPoints::middle && layout.zero_points != ZeroPoints::none) {
    read_packed_zero_points(parts);
  }
}

std::vector<float> FactorBand::read_grid(const Parts& parts, Part part) const {
  std::vector<float> grid(rows_.count * layout_.groups);
  if (!layout_.are_scales_transposed) {
    quantization::read_floats(parts, part.index, part.dtype, rows_.first * layout_.groups, grid);
    return grid;
  }
  std::vector<float> run(rows_.count);
  for (std::size_t group = 0; group < layout_.groups; ++group) {
    quantization::read_floats(parts, part.index, part.dtype, group * layout_.rows + rows_.first, run);
    for (std::size_t row = 0; row < run.size(); ++row) grid[row * layout_.groups + group] = run[row];
  }
  return grid;
}

void FactorBand::read_plain_zero_points(const Parts& parts) {
  const auto add = [&](const auto& stored) {
    for (std::size_t i = 0; i < stored.size(); ++i) factors_[i].zero_point += static_cast<float>(stored[i]);
  };
  const auto add_integers = [&](auto element) {
    std::vector<decltype(element)> stored(factors_.size());
    parts.read(layout_.zero_points_part, rows_.first * layout_.groups, std::span(stored));
    add(stored);
  };
  switch (layout_.zero_points_dtype) {
    case LENS_I8: return add_integers(std::int8_t{});
    case LENS_I32: return add_integers(std::int32_t{});
    case LENS_I64: return add_integers(std::int64_t{});
    default: return add(read_grid(parts, {layout_.zero_points_part, layout_.zero_points_dtype}));
  }
}

void FactorBand::read_packed_zero_points(const Parts& parts) {
  const ZeroPoints kind = layout_.zero_points;
  const std::size_t groups = layout_.groups;
  // Whatever their width, every 32nd field starts a word.
  const std::uint64_t first_row = rows_.first / word_bits * word_bits;
  const std::uint64_t first_word = words_for(first_row, layout_.bits);
  std::vector<Word> words(words_for(rows_.end(), layout_.bits) - first_word);
  std::vector<std::uint8_t> fields(words.size() * word_bits / layout_.bits);
  std::vector<Word> columns(kind == ZeroPoints::columns ? words.size() * groups : 0);
  if (!columns.empty()) parts.read(layout_.zero_points_part, first_word * groups, std::span(columns));

  for (std::size_t group = 0; group < groups; ++group) {
    if (kind == ZeroPoints::columns) {
      for (std::size_t i = 0; i < words.size(); ++i) words[i] = columns[i * groups + group];
    } else {
      const std::uint64_t start = group * words_for(layout_.rows, layout_.bits);
      parts.read(layout_.zero_points_part, start + first_word, std::span(words));
    }
    unpack_zero_points(kind, layout_.bits, words, fields);
    for (std::size_t row = 0; row < rows_.count; ++row) {
      const std::size_t at = rows_.first - first_row + row;
      factors_[row * groups + group].zero_point =
          fields[kind == ZeroPoints::awq ? at / 8 * 8 + awq_nibble(at % 8) : at];
    }
  }
}

}  // namespace lens::integer
