#include "code_band.hpp"

#include "common/quantization/parts.hpp"

namespace lens::integer {
namespace {

using quantization::divide_up;
using Word = std::uint32_t;

// A tile gives each row of the band one cache line.
constexpr std::size_t tile_words = 16;
// Copying this much takes about as long as one more read.
constexpr std::size_t small_gap_words = 1024;

// Reads the same stretch of successive rows of a matrix of words.
class TileReader {
 public:
  TileReader(const Parts& parts, std::uint64_t row_words, std::uint64_t first_word, std::size_t width)
      : parts_(parts),
        row_words_(row_words),
        first_word_(first_word),
        width_(width),
        pitch_(row_words - width <= small_gap_words ? row_words : width) {}

  void read(Rows rows) {
    words_.resize(rows.count * pitch_);
    const std::uint64_t start = rows.first * row_words_ + first_word_;
    if (pitch_ == row_words_) return parts_.read(0, start, (rows.count - 1) * pitch_ + width_, words_.data());
    for (std::size_t i = 0; i < rows.count; ++i) parts_.read(0, start + i * row_words_, width_, &words_[i * pitch_]);
  }

  [[nodiscard]] Word at(std::size_t row, std::size_t word) const { return words_[row * pitch_ + word]; }

 private:
  const Parts& parts_;
  std::uint64_t row_words_;
  std::uint64_t first_word_;
  std::size_t width_;
  std::size_t pitch_;
  std::vector<Word> words_;
};

// Of 8 x 8 nibbles, by swapping ever smaller squares (Warren, Hacker's Delight, 7-3).
[[gnu::always_inline]] inline void transpose_nibbles(std::array<Word, 8>& words) {
  const auto swap_squares = [&words](unsigned side, Word mask) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i) {
      if ((i & side) != 0) continue;
      const Word differing = (words[i] >> 4 * side ^ words[i + side]) & mask;
      words[i + side] ^= differing;
      words[i] ^= differing << 4 * side;
    }
  };
  swap_squares(4, 0x0000FFFF);
  swap_squares(2, 0x00FF00FF);
  swap_squares(1, 0x0F0F0F0F);
}

// The stored rows or words that hold some rows, when each holds `sharing` of them.
Rows holding(Rows rows, unsigned sharing) {
  return {rows.first / sharing, divide_up(rows.end(), sharing) - rows.first / sharing};
}

}  // namespace

CodeBand::CodeBand(const Layout& layout, const Parts& parts, Rows rows) : layout_(layout) {
  switch (layout.packing) {
    case Packing::rows:
      read_rows(parts, rows, divide_up(layout.columns * layout.bits, 8 * layout.element_bytes));
      break;
    case Packing::row_pairs: read_rows(parts, holding(rows, 2), layout.columns); break;
    case Packing::gptq: read_gptq(parts, rows); break;
    case Packing::awq: read_awq(parts, rows); break;
  }
}

Codes CodeBand::row(std::uint64_t row, std::span<std::uint8_t> scratch) const {
  const bool is_paired = layout_.packing == Packing::row_pairs;
  const std::uint64_t stored_row = is_paired ? row / 2 : row;
  Codes codes{.bytes = reinterpret_cast<const std::uint8_t*>(words_.get()) + (stored_row - first_row_) * row_bytes_,
              .shift = is_paired && row % 2 == 1 ? 4 : 0,
              .mask = (1 << layout_.bits) - 1,
              .flip = layout_.is_signed ? 1 << (layout_.bits - 1) : 0};
  if (layout_.bits < 8 && !is_paired) {
    unpack(codes.bytes, layout_.bits, scratch);
    codes.bytes = scratch.data();
  }
  return codes;
}

void CodeBand::allocate(Rows rows, std::size_t row_bytes) {
  first_row_ = rows.first;
  row_bytes_ = row_bytes;
  words_ = std::make_unique_for_overwrite<Word[]>(divide_up(rows.count * row_bytes, sizeof(Word)));
}

void CodeBand::read_rows(const Parts& parts, Rows rows, std::size_t row_elements) {
  allocate(rows, row_elements * layout_.element_bytes);
  parts.read(0, rows.first * row_elements, rows.count * row_elements, words_.get());
}

void CodeBand::read_gptq(const Parts& parts, Rows rows) {
  const std::size_t row_words = words_for(layout_.columns, layout_.bits);
  allocate(rows, row_words * sizeof(Word));
  TileReader tile(parts, layout_.rows, rows.first, rows.count);
  for (std::size_t first = 0; first < row_words; first += tile_words) {
    const std::size_t count = std::min(tile_words, row_words - first);
    tile.read({first, count});
    for (std::size_t row = 0; row < rows.count; ++row) {
      Word* out = &words_[row * row_words + first];
      for (std::size_t word = 0; word < count; ++word) out[word] = tile.at(word, row);
    }
  }
}

void CodeBand::read_awq(const Parts& parts, Rows rows) {
  const Rows octets = holding(rows, 8);
  const std::size_t row_words = layout_.columns / 8;
  allocate({8 * octets.first, 8 * octets.count}, row_words * sizeof(Word));
  TileReader tile(parts, layout_.rows / 8, octets.first, octets.count);
  for (std::size_t first = 0; first < row_words; first += tile_words) {
    const std::size_t count = std::min(tile_words, row_words - first);
    tile.read({8 * first, 8 * count});
    for (std::size_t octet = 0; octet < octets.count; ++octet) {
      Word* out = &words_[8 * octet * row_words + first];
      for (std::size_t word = 0; word < count; ++word) {
        std::array<Word, 8> square{};
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; ++i) square[i] = tile.at(8 * word + i, octet);
        transpose_nibbles(square);
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; ++i) out[i * row_words + word] = square[awq_nibble(i)];
      }
    }
  }
}

}  // namespace lens::integer
