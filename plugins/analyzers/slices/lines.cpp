#include "lines.hpp"

#include <array>
#include <cstring>

#include "lib/weights/weights.hpp"

namespace lens::slices {
namespace {

// A print adds up four values of a line, each times a factor of its own. So it is the same however the line is cut.
constexpr std::array<std::uint32_t, 4> print_factors{0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F};

// They are neighbours, which share a cache line, and of which 2:4 sparsity leaves two.
std::uint64_t sampled_place(std::size_t sample, std::uint64_t length) {
  return std::min(length / 3 + sample, length - 1);
}

int mantissa_bits(lens_dtype dtype) {
  switch (dtype) {
    case LENS_BF16: return 7;
    case LENS_F16: return 10;
    case LENS_F8_E4M3:
    case LENS_F8_E4M3FNUZ: return 3;
    case LENS_F8_E5M2:
    case LENS_F8_E5M2FNUZ: return 2;
    default: return 23;
  }
}

}  // namespace

std::optional<Grid> Grid::of(const Tensor& tensor) {
  constexpr std::uint64_t fewest_values = 1024;
  if (tensor.rank() < 2 || tensor.element_count() < fewest_values) return std::nullopt;
  const bool is_stack = tensor.row_length() >= shortest_row_of_a_stack;
  const std::uint64_t columns = is_stack ? tensor.row_length() : tensor.element_count() / tensor.shape().front();
  const Grid grid{is_stack ? static_cast<std::uint32_t>(tensor.rank() - 1) : 1, tensor.element_count() / columns,
                  columns * values_per_element(tensor)};
  const bool fits = grid.rows > 1 && grid.rows <= (columns >= long_row ? most_rows : most_short_rows) && columns > 1 &&
                    grid.columns <= most_columns;
  return fits ? std::optional(grid) : std::nullopt;
}

void Lines::resize(std::size_t count) {
  sums.resize(count);
  prints.resize(count);
}

Lines Lines::gathered(std::size_t step, std::size_t count) const {
  Lines result;
  result.resize(count);
  std::vector<double> totals(count);
  for (std::size_t i = 0, line = 0; i < size(); line = line + 1 == count ? 0 : line + 1) {
    for (const std::size_t end = i + step; i < end; ++i) {
      totals[line] += sums[i];
      result.prints[line] = result.prints[line] * print_factors[0] + prints[i];
    }
  }
  std::ranges::transform(totals, result.sums.begin(), [](double total) { return static_cast<float>(total); });
  return result;
}

std::size_t values_per_element(const Tensor& tensor) {
  return tensor.has_tag(tag::packed) ? traits(tensor.dtype()).bytes : 1;
}

Values values_of(const Block& block) {
  if (block.tensor().has_tag(tag::packed)) return {block.raw<std::byte>().data(), 1, 23 - mantissa_bits(LENS_F8_E4M3)};
  const int shift = 23 - mantissa_bits(block.dtype());
  if (shift == 0) return {std::as_bytes(block.floats()).data(), sizeof(float), 0};
  return {block.raw<std::byte>().data(), traits(block.dtype()).bytes, shift};
}

double unit_of(lens_dtype dtype) {
  // The least exponent of a normal number is 1, in an F32 too.
  const int bits = mantissa_bits(dtype);
  return bits == 23 ? 1 : std::ldexp(double{pattern_value(dtype, static_cast<std::uint16_t>(1U << bits))}, 126);
}

template <class Word>
void LineSums::add_prints(const Grid& grid, Values values, std::size_t row, std::size_t row_count, std::size_t column,
                          std::size_t length) {
  const auto word_at = [data = values.data](std::size_t i) {
    Word word;
    std::memcpy(&word, data + i * sizeof word, sizeof word);
    // An F32 that was widened has only high bits, which a product would push out.
    return std::uint32_t{word} ^ (std::uint32_t{word} >> 16);
  };
  std::uint32_t* __restrict row_prints = &rows_.prints[row];
  std::uint32_t* __restrict column_prints = &column_prints_[column];
  // Row by row, so that each is fetched once.
  std::array<std::uint64_t, print_factors.size()> places{};
  for (std::size_t sample = 0; sample < places.size(); ++sample)
    places[sample] = sampled_place(sample, grid.columns) - column;
  for (std::size_t i = 0; i < row_count; ++i) {
    std::uint32_t print = 0;
    for (std::size_t sample = 0; sample < places.size(); ++sample) {
      if (places[sample] < length) print += word_at(i * length + places[sample]) * print_factors[sample];
    }
    row_prints[i] += print;
  }
  for (std::size_t sample = 0; sample < print_factors.size(); ++sample) {
    const std::uint64_t at = sampled_place(sample, grid.rows) - first_row_ - row;
    if (at >= row_count) continue;
    for (std::size_t i = 0; i < length; ++i) column_prints[i] += word_at(at * length + i) * print_factors[sample];
  }
}

std::uint32_t LineSums::update(const Grid& grid, Values values, std::uint64_t first_element, std::size_t count) {
  if (rows_.size() == 0) {
    first_row_ = first_element / grid.columns;
    add_columns(grid.columns, values.bytes_each == 2);
  }
  rows_.resize((first_element + count - 1) / grid.columns + 1 - first_row_);
  const auto sum_of = [&](std::size_t column) { return column_sums_.data() + place_of(column); };
  std::uint32_t largest = 0;
  // The end of a row, whole rows, and the start of one.
  for (std::size_t done = 0; done < count;) {
    const std::size_t row = (first_element + done) / grid.columns - first_row_;
    const std::size_t column = (first_element + done) % grid.columns;
    const std::size_t length = std::min(grid.columns - column, count - done);
    const std::size_t row_count = length == grid.columns ? (count - done) / length : 1;
    const Values part = values.from(done);
    const ColumnSums columns{sum_of(column), sum_of(column + 1)};
    largest = std::max(largest, add_magnitudes(part, row_count, length, &rows_.sums[row], columns));
    const auto add = values.bytes_each == 1   ? &LineSums::add_prints<std::uint8_t>
                     : values.bytes_each == 2 ? &LineSums::add_prints<std::uint16_t>
                                              : &LineSums::add_prints<std::uint32_t>;
    (this->*add)(grid, part, row, row_count, column, length);
    done += row_count * length;
  }
  return largest;
}

void LineSums::add_columns(std::size_t count, bool is_paired) {
  constexpr std::size_t line_bytes = 64;
  is_paired_ = is_paired;
  column_prints_.resize(count);
  column_sums_.resize(count + line_bytes / sizeof(float));
  first_sum_ = -reinterpret_cast<std::uintptr_t>(column_sums_.data()) % line_bytes / sizeof(float);
}

std::size_t LineSums::place_of(std::size_t column) const {
  return first_sum_ + (is_paired_ ? column % 2 * ((column_prints_.size() + 1) / 2) + column / 2 : column);
}

Lines LineSums::columns() const {
  Lines in_order{std::vector<float>(column_prints_.size()), column_prints_};
  for (std::size_t i = 0; i < in_order.size(); ++i) in_order.sums[i] = column_sums_[place_of(i)];
  return in_order;
}

void LineSums::merge(const LineSums& next) {
  if (next.rows_.size() == 0) return;
  if (rows_.size() == 0) {
    first_row_ = next.first_row_;
    add_columns(next.column_prints_.size(), next.is_paired_);
  }
  const std::size_t first = next.first_row_ - first_row_;
  rows_.resize(first + next.rows_.size());
  for (std::size_t i = 0; i < next.rows_.size(); ++i) {
    rows_.sums[first + i] += next.rows_.sums[i];
    rows_.prints[first + i] += next.rows_.prints[i];
  }
  for (std::size_t i = 0; i < column_prints_.size(); ++i) {
    column_sums_[first_sum_ + i] += next.column_sums_[next.first_sum_ + i];
    column_prints_[i] += next.column_prints_[i];
  }
}

}  // namespace lens::slices
