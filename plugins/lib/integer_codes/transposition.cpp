#include "transposition.hpp"

#include <cstring>

namespace lens::integer {
namespace {

using Word = std::uint32_t;
using Quad = Word __attribute__((vector_size(16)));

constexpr std::size_t line_words = 16;
// Copying this much takes about as long as one more read.
constexpr std::size_t small_gap_words = 1024;

Quad load(const Word* from) {
  Quad quad;
  std::memcpy(&quad, from, sizeof quad);
  return quad;
}

void store(Quad quad, Word* to) { std::memcpy(to, &quad, sizeof quad); }

// A few rows of words. The last may be overrun by one vector.
class Tile {
 public:
  Tile(std::size_t rows, std::size_t pitch) : pitch_(pitch), words_(rows * pitch + 4) {}
  // An odd number of cache lines, so that the rows do not compete for one set of the cache.
  static std::size_t pitch_for(std::size_t width) { return ((width / line_words + 1) | 1) * line_words; }

  Word* operator[](std::size_t row) { return &words_[row * pitch_]; }

 private:
  std::size_t pitch_;
  std::vector<Word> words_;
};

// Reads the same stretch of successive stored rows.
class StretchReader {
 public:
  StretchReader(const Parts& parts, std::uint64_t row_words, Rows stretch, std::size_t max_rows)
      : parts_(parts),
        row_words_(row_words),
        stretch_(stretch),
        reads_gaps_(row_words <= small_gap_words),
        tile_(max_rows, reads_gaps_ ? row_words : Tile::pitch_for(stretch.count)) {}

  Tile& read(Rows rows) {
    const std::uint64_t start = rows.first * row_words_ + stretch_.first;
    if (reads_gaps_) {
      parts_.read(0, start, (rows.count - 1) * row_words_ + stretch_.count, tile_[0]);
    } else {
      for (std::size_t i = 0; i < rows.count; ++i) parts_.read(0, start + i * row_words_, stretch_.count, tile_[i]);
    }
    return tile_;
  }

 private:
  const Parts& parts_;
  std::uint64_t row_words_;
  Rows stretch_;
  bool reads_gaps_;
  Tile tile_;
};

// Word `from` + j of the tile's row i becomes word i of the row at `out` + j * `pitch`.
void transpose_words(Tile& tile, std::size_t rows, Rows from, Word* out, std::size_t pitch) {
  std::size_t done = 0;
  for (; rows % 4 == 0 && done + 4 <= from.count; done += 4) {
    for (std::size_t i = 0; i < rows; i += 4) {
      const auto row = [&](std::size_t next) { return load(tile[i + next] + from.first + done); };
      const Quad low_ab = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
      const Quad low_cd = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
      const Quad high_ab = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
      const Quad high_cd = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
      Word* to = out + done * pitch + i;
      store(__builtin_shufflevector(low_ab, low_cd, 0, 1, 4, 5), to);
      store(__builtin_shufflevector(low_ab, low_cd, 2, 3, 6, 7), to + pitch);
      store(__builtin_shufflevector(high_ab, high_cd, 0, 1, 4, 5), to + 2 * pitch);
      store(__builtin_shufflevector(high_ab, high_cd, 2, 3, 6, 7), to + 3 * pitch);
    }
  }
  for (; done < from.count; ++done) {
    for (std::size_t i = 0; i < rows; ++i) out[done * pitch + i] = tile[i][from.first + done];
  }
}

// Of 8 x 8 nibbles in each lane, by swapping ever smaller squares.
[[gnu::always_inline]] inline void transpose_nibbles(std::array<Quad, 8>& words) {
  const auto swap_squares = [&words](unsigned side, Word mask) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i) {
      if ((i & side) != 0) continue;
      const Quad differing = ((words[i] >> 4 * side) ^ words[i + side]) & mask;
      words[i + side] ^= differing;
      words[i] ^= differing << 4 * side;
    }
  };
  swap_squares(4, 0x0000FFFF);
  swap_squares(2, 0x00FF00FF);
  swap_squares(1, 0x0F0F0F0F);
}

// Repacks eight of AWQ's stored rows along K. Word w of `out`'s plane j then belongs to the weight's row 8 * w + j.
void repack_awq(Tile& stored, std::size_t width, Word* out, std::size_t plane_pitch) {
  for (std::size_t at = 0; at < width; at += 4) {
    std::array<Quad, 8> square{};
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i) square[i] = load(stored[i] + at);
    transpose_nibbles(square);
#pragma GCC unroll 8
    for (unsigned j = 0; j < 8; ++j) store(square[awq_nibble(j)], out + j * plane_pitch + at);
  }
}

}  // namespace

// A tile at a time, which gives each row one cache line.
void read_transposed(const Layout& layout, const Parts& parts, Rows rows, std::size_t first_word, std::size_t end_word,
                     Word* out) {
  const std::size_t row_words = words_for(layout.columns, layout.bits);
  if (layout.packing == Packing::gptq) {
    StretchReader reader(parts, layout.rows, rows, line_words);
    for (std::size_t word = first_word; word < end_word; word += line_words) {
      const std::size_t count = std::min(line_words, end_word - word);
      transpose_words(reader.read({word, count}), count, {0, rows.count}, out + word, row_words);
    }
    return;
  }
  const std::size_t width = rows.count / 8;
  const std::size_t plane_pitch = (width + 3) / 4 * 4;
  StretchReader reader(parts, layout.rows / 8, {rows.first / 8, width}, 8);
  Tile planes(line_words, Tile::pitch_for(8 * plane_pitch));
  for (std::size_t word = first_word; word < end_word; word += line_words) {
    const std::size_t count = std::min(line_words, end_word - word);
    for (std::size_t i = 0; i < count; ++i) repack_awq(reader.read({8 * (word + i), 8}), width, planes[i], plane_pitch);
    for (std::size_t j = 0; j < 8; ++j) {
      transpose_words(planes, count, {j * plane_pitch, width}, out + j * row_words + word, 8 * row_words);
    }
  }
}

}  // namespace lens::integer
