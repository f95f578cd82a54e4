#include "scaled_floats.hpp"

#include <cstring>

#include "decoding.hpp"
#include "e2m1.hpp"
#include "parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::size_t codes_part = 0;
constexpr std::size_t scales_part = 1;
constexpr std::size_t global_part = 2;

// Few enough that their codes and scales stay in the cache.
constexpr std::uint64_t window_values = 1 << 17;
constexpr Block tile{128, 4};

using Pair = std::array<float, 2>;
using PairTable = std::array<Pair, 256>;
using Quad = float __attribute__((vector_size(16)));

const PairTable& e2m1_pairs(Packing packing) {
  static const auto tables = [] {
    std::array<PairTable, 2> both{};
    for (unsigned byte = 0; byte < 256; ++byte) {
      both[0][byte] = {minifloat(byte & 0xF, 2, 1, 1), minifloat(byte >> 4, 2, 1, 1)};
      both[1][byte] = {both[0][byte][1], both[0][byte][0]};
    }
    return both;
  }();
  return tables[packing == Packing::e2m1_high_first ? 1 : 0];
}

// Each kind of codes gives one value, or the four at `at + step`. Both are then even, and `step` is a constant.
struct NibbleCodes {
  const std::uint8_t* bytes;
  const Pair* pairs;

  [[nodiscard]] float one(std::size_t at) const { return pairs[bytes[at / 2]][at % 2]; }
  [[nodiscard]] Quad four(std::size_t at, std::size_t step) const {
    using Halves = double __attribute__((vector_size(16)));
    const std::uint8_t* two = bytes + at / 2 + step / 2;
    return std::bit_cast<Quad>(Halves{std::bit_cast<double>(pairs[two[0]]), std::bit_cast<double>(pairs[two[1]])});
  }
};

struct ByteCodes {
  const std::uint8_t* bytes;
  const float* values;

  [[nodiscard]] float one(std::size_t at) const { return values[bytes[at]]; }
  [[nodiscard]] Quad four(std::size_t at, std::size_t step) const {
    return Quad{one(at + step), one(at + step + 1), one(at + step + 2), one(at + step + 3)};
  }
};

// What a format has already unpacked, such as safetensors' F4.
struct FloatCodes {
  const float* values;

  [[nodiscard]] float one(std::size_t at) const { return values[at]; }
  [[nodiscard]] Quad four(std::size_t at, std::size_t step) const {
    return Quad{one(at + step), one(at + step + 1), one(at + step + 2), one(at + step + 3)};
  }
};

constexpr std::size_t run_length = 16;

template <class Codes>
inline void multiply_run(const Codes& codes, std::size_t at, float scale, float* to) {
#pragma GCC unroll 4
  for (std::size_t step = 0; step < run_length; step += 4) {
    const Quad values = codes.four(at, step) * scale;
    std::memcpy(to + step, &values, sizeof values);
  }
}

// `out` starts at the code `at`, and the first of the `scales` covers `head` values.
template <class Codes>
void multiply(Codes codes, std::size_t at, const float* scales, std::size_t head, std::size_t block,
              std::span<float> out) {
  float* to = out.data();
  const std::size_t end = at + out.size();
  for (std::size_t length = head; at < end; length = block) {
    const float scale = *scales++;
    const std::size_t stop = at + std::min(length, end - at);
    if (at % 2 != 0) *to++ = codes.one(at++) * scale;
    for (; at + run_length <= stop; at += run_length, to += run_length) multiply_run(codes, at, scale, to);
    while (at < stop) *to++ = codes.one(at++) * scale;
  }
}

// Rows are counted through all matrices.
struct Box {
  std::uint64_t row, rows, column, columns;
};

// The codes and scales of a box within one matrix, each read at once.
class Window {
 public:
  Window(const ScaledFloats& layout, const Parts& parts) : layout_(layout), parts_(parts) {}

  void load(const Box& box) {
    load_codes(box);
    const Block& block = layout_.block;
    const std::uint64_t top = box.row % layout_.rows;
    grid_ = {top / block.rows, 0, box.column / block.columns, 0};
    grid_.rows = divide_up(top + box.rows, block.rows) - grid_.row;
    grid_.columns = divide_up(box.column + box.columns, block.columns) - grid_.column;
    const std::uint64_t matrix = box.row / layout_.rows;
    layout_.is_swizzled ? load_swizzled_scales() : load_scales(matrix);
    if (layout_.global != GlobalScale::none) apply_global_scale(matrix);
  }

  void decode(const Segment& segment) const {
    const Block& block = layout_.block;
    const std::size_t at = segment.row * layout_.columns + segment.column - first_code_;
    const float* scales = &scales_[(segment.row % layout_.rows / block.rows - grid_.row) * scale_pitch_ +
                                   segment.column / block.columns - grid_.column];
    if (layout_.packing != Packing::none && is_whole_blocks(segment, at)) {
      const bool is_high_first = layout_.packing == Packing::e2m1_high_first;
      const std::size_t count = segment.out.size() / block.columns;
      if (try_decode({&bytes_[at / 2], scales, count, block.columns, is_high_first}, segment.out.data())) return;
    }
    const auto run = [&](auto codes) {
      multiply(codes, at, scales, block.columns - segment.column % block.columns, block.columns, segment.out);
    };
    if (layout_.packing != Packing::none) return run(NibbleCodes{bytes_.data(), e2m1_pairs(layout_.packing).data()});
    if (has_byte_codes()) return run(ByteCodes{bytes_.data(), byte_values(layout_.code_dtype).data()});
    run(FloatCodes{floats_.data()});
  }

 private:
  [[nodiscard]] bool has_byte_codes() const { return traits(layout_.code_dtype).bytes == 1; }

  [[nodiscard]] bool is_whole_blocks(const Segment& segment, std::size_t first_code) const {
    const std::uint64_t length = layout_.block.columns;
    return length % 8 == 0 && first_code % 2 == 0 && segment.column % length == 0 && segment.out.size() % length == 0;
  }

  void load_codes(const Box& box) {
    first_code_ = box.row * layout_.columns + box.column;
    const std::uint64_t end = first_code_ + (box.rows - 1) * layout_.columns + box.columns;
    if (layout_.packing != Packing::none || has_byte_codes()) {
      const std::uint64_t element_codes =
          std::uint64_t{layout_.element_bytes} * (layout_.packing != Packing::none ? 2 : 1);
      first_code_ -= first_code_ % element_codes;
      const std::uint64_t elements = divide_up(end - first_code_, element_codes);
      bytes_.resize(elements * layout_.element_bytes);
      parts_.read(codes_part, first_code_ / element_codes, elements, bytes_.data());
    } else {
      floats_.resize(end - first_code_);
      read_floats(parts_, codes_part, layout_.code_dtype, first_code_, floats_);
    }
  }

  void load_scales(std::uint64_t matrix) {
    scale_pitch_ = divide_up(layout_.columns, layout_.block.columns);
    const std::uint64_t row = matrix * divide_up(layout_.rows, layout_.block.rows) + grid_.row;
    scales_.resize((grid_.rows - 1) * scale_pitch_ + grid_.columns);
    read_floats(parts_, scales_part, layout_.scale_dtype, row * scale_pitch_ + grid_.column, scales_);
  }

  // A tile holds 128 rows of 4 scales, with rows that are 32 apart side by side.
  void load_swizzled_scales() {
    constexpr std::uint64_t tile_size = tile.rows * tile.columns;
    const std::uint64_t tiles_across = divide_up(divide_up(layout_.columns, layout_.block.columns), tile.columns);
    const auto tile_start = [&](std::uint64_t row, std::uint64_t column) {
      return (row / tile.rows * tiles_across + column / tile.columns) * tile_size;
    };
    const std::uint64_t first = tile_start(grid_.row, grid_.column);
    tiles_.resize(tile_start(grid_.row + grid_.rows - 1, grid_.column + grid_.columns - 1) + tile_size - first);
    parts_.read(scales_part, first, std::span(tiles_));
    scale_pitch_ = grid_.columns;
    scales_.resize(grid_.rows * grid_.columns);
    const std::array<float, 256>& values = byte_values(layout_.scale_dtype);
    float* to = scales_.data();
    for (std::uint64_t row = grid_.row; row < grid_.row + grid_.rows; ++row) {
      const std::uint64_t in_tile = row % 32 * 16 + row % tile.rows / 32 * tile.columns;
      for (std::uint64_t column = grid_.column; column < grid_.column + grid_.columns; ++column) {
        *to++ = values[tiles_[tile_start(row, column) - first + in_tile + column % tile.columns]];
      }
    }
  }

  // The scales are combined first, as the libraries do, so that the rounding is theirs.
  void apply_global_scale(std::uint64_t matrix) {
    float global = 0;
    read_floats(parts_, global_part, layout_.global_dtype, layout_.has_global_per_matrix ? matrix : 0, {&global, 1});
    global /= layout_.global_unit;
    if (layout_.global == GlobalScale::divides) {
      std::ranges::transform(scales_, scales_.begin(), [global](float scale) { return scale / global; });
    } else {
      std::ranges::transform(scales_, scales_.begin(), [global](float scale) { return scale * global; });
    }
  }

  const ScaledFloats& layout_;
  const Parts& parts_;
  std::uint64_t first_code_ = 0;
  std::vector<std::uint8_t> bytes_;
  std::vector<float> floats_;
  Box grid_{};  // of the scales, within their matrix
  std::uint64_t scale_pitch_ = 0;
  std::vector<float> scales_;
  std::vector<std::uint8_t> tiles_;
};

// The first box of a range in a stack of matrices: whole rows of one matrix, or a piece of one row.
Box first_box(std::uint64_t first, std::uint64_t count, std::uint64_t rows, std::uint64_t columns) {
  const std::uint64_t row = first / columns;
  const std::uint64_t column = first % columns;
  if (column != 0 || count < columns) return {row, 1, column, std::min(count, columns - column)};
  return {row, std::min(count / columns, rows - row % rows), 0, columns};
}

void decode_straight(const ScaledFloats& layout, Window& window, std::uint64_t first, std::span<float> out) {
  while (!out.empty()) {
    const Box box = first_box(first, std::min<std::uint64_t>(out.size(), window_values), layout.rows, layout.columns);
    const std::size_t count = box.rows * box.columns;
    window.load(box);
    for_each_segment(first, out.first(count), layout.columns, [&](const Segment& segment) { window.decode(segment); });
    first += count;
    out = out.subspan(count);
  }
}

// Fills a box of the transposed weight, from a band of stored rows at a time.
void decode_transposed_box(const ScaledFloats& layout, Window& window, const Box& box, float* out) {
  const std::uint64_t top = box.row / layout.columns * layout.rows + box.column;
  const std::uint64_t left = box.row % layout.columns;
  const std::uint64_t band_rows = std::clamp<std::uint64_t>(window_values / layout.columns, 1, 32);
  const std::uint64_t pitch = box.rows + 16;  // with a power of two, a column would crowd into one set of the cache
  std::vector<float> band(band_rows * pitch);
  for (std::uint64_t done = 0; done < box.columns; done += band_rows) {
    const std::uint64_t rows = std::min(band_rows, box.columns - done);
    window.load({top + done, rows, left, box.rows});
    for (std::uint64_t i = 0; i < rows; ++i) window.decode({top + done + i, left, {&band[i * pitch], box.rows}});
    for (std::uint64_t j = 0; j < box.rows; ++j) {
      for (std::uint64_t i = 0; i < rows; ++i) out[j * box.columns + done + i] = band[i * pitch + j];
    }
  }
}

}  // namespace

void ScaledFloats::operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const {
  Window window(*this, parts);
  if (!is_transposed) return decode_straight(*this, window, first_element, out);
  for (std::size_t done = 0; done < out.size();) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the axes are swapped
    const Box box = first_box(first_element + done, out.size() - done, columns, rows);
    decode_transposed_box(*this, window, box, &out[done]);
    done += box.rows * box.columns;
  }
}

Shape scale_shape(Shape weight, Block block) {
  weight.end()[-2] = divide_up(weight.end()[-2], block.rows);
  weight.back() = divide_up(weight.back(), block.columns);
  return weight;
}

Shape swizzled_shape(Shape weight, Block block) {
  Shape tiles = scale_shape(scale_shape(std::move(weight), block), tile);
  tiles.end()[-2] *= tile.rows;
  tiles.back() *= tile.columns;
  return tiles;
}

std::string scale_fault(const Tensor& scale, const Shape& expected) {
  const std::string name(leaf_of(scale.name()));
  if (!is_dtype(scale.dtype())) return "its " + name + " is lost or cannot be read";
  if (shape_of(scale) == expected) return "";
  return "its " + name + " has the shape " + bracketed(scale.shape()) + ", where the layout has " + bracketed(expected);
}

}  // namespace lens::quantization
