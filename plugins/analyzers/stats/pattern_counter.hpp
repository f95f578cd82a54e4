// Counts the bit patterns of one slab. This loop is where the time of a scan goes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <utility>

#include "avx512_counter.hpp"

namespace lens::stats {

class PatternCounter {
 public:
  static constexpr std::size_t pattern_count = 65536;

  explicit PatternCounter(std::unique_ptr<Avx512Counter> avx512);

  // At most 2^32 - 1 patterns between two drains.
  void add(std::span<const std::uint8_t> patterns);
  void add(std::span<const std::uint16_t> patterns);
  [[nodiscard]] bool has_avx512() const { return avx512_ != nullptr; }
  // For a caller that counts these patterns itself, by index. Null if they are better given to `add`.
  std::uint32_t* table_for(std::span<const std::uint16_t> patterns);

  // Calls `visit(pattern, count)` in ascending order of the patterns that were seen, and forgets them.
  // The work is in proportion to what was added, so a tiny tensor does not pay for 65,536 counters.
  template <class Visit>
  void drain(Visit visit) {
    find_occupied();
    for (std::size_t group = 0; group < occupied_words_.size(); ++group) {
      take_bits(occupied_words_[group], group, [&](std::size_t word) {
        if (used_tables_ > 1) pool_tables(word);
        take_bits(occupied_[word], word, [&, counters = table(0)](std::size_t pattern) {
          visit(static_cast<std::uint16_t>(pattern), std::exchange(counters[pattern], 0));
        });
      });
    }
    used_tables_ = 1;
  }

 private:
  // Where a few patterns are frequent, neighbouring elements go to different tables, so that an increment does not wait
  // for the one before. Otherwise one table is faster, since more of it stays in the cache.
  static constexpr std::size_t table_count = 4;
  // The padding keeps a pattern's counters from sharing a cache set.
  static constexpr std::size_t table_stride = pattern_count + 272;

  template <class Visit>
  static void take_bits(std::uint64_t& word, std::size_t position, Visit visit) {
    for (std::uint64_t bits = std::exchange(word, 0); bits != 0; bits &= bits - 1) {
      visit(position * 64 + static_cast<std::size_t>(std::countr_zero(bits)));
    }
  }

  std::uint32_t* table(std::size_t i) { return counters_.get() + i * table_stride; }

  void add_one_by_one(std::span<const std::uint16_t> patterns);
  template <class Pattern>
  void add_any(std::span<const Pattern> patterns);
  template <class Pattern>
  void add_run(const Pattern* run);
  void find_occupied();
  void pool_tables(std::size_t word);

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::uint32_t, Free> counters_;  // from calloc, so that pages never counted in take no memory
  std::array<std::uint64_t, pattern_count / 64> occupied_{};             // one bit to a pattern
  std::array<std::uint64_t, pattern_count / 64 / 64> occupied_words_{};  // one bit to a word of `occupied_`
  std::array<bool, pattern_count / 64> is_touched_{};                    // which words of `occupied_` to look at
  std::unique_ptr<Avx512Counter> avx512_;                                // may be null
  std::size_t added_ = 0;
  std::size_t used_tables_ = 1;
  std::size_t unmarked_words_ = 0;  // and how many from the first, whatever `is_touched_` says
};

}  // namespace lens::stats
