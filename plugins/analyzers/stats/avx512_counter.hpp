// Counts bit patterns with AVX-512, which is faster than one increment each.
//
// Most BF16 weights lie within four powers of two, which are 1,024 patterns with both signs. Those are sorted into 16
// bins of 64 patterns. In a bin, each becomes one bit of a word, and carry-save adders sum the words by position, as in
// Klarqvist, Muła and Lemire, "Efficient computation of positional population counts" (2021).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace lens::stats {

class Avx512Counter {
 public:
  static constexpr std::size_t lanes = 64;       // every length is a multiple of this
  static constexpr std::size_t longest = 65536;  // and at most this, of which not all are equal
  static constexpr std::size_t shortest = 8192;  // that is worth the fixed cost
  static constexpr std::uint16_t window_patterns = 512;

  // Null if this processor lacks the instructions.
  static std::unique_ptr<Avx512Counter> create();

  // Where the window of magnitudes should start, judged from a sample. Nothing if that would not pay.
  static std::optional<std::uint16_t> window_for(std::span<const std::uint16_t> patterns);

  // Adds most patterns to their counters, and returns the others, which are valid until the next call.
  std::span<const std::uint16_t> count(std::span<const std::uint16_t> patterns, std::uint16_t window,
                                       std::uint32_t* counters);
  void count(std::span<const std::uint8_t> patterns, std::uint32_t* counters);

  // Whole vectors are stored and loaded at its end. The odd size also keeps the bins out of each other's cache sets.
  struct Bin {
    alignas(lanes) std::uint8_t bytes[longest + 17 * lanes];
  };

 private:
  Bin by_high_byte_[4];
  Bin by_low_bits_[4];
  alignas(lanes) std::uint16_t others_[longest + lanes];
};

}  // namespace lens::stats
