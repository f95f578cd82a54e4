// Counts the bit patterns of one slab. This loop is where the time of a scan goes.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "avx512_counter.hpp"
#include "kernels.hpp"

namespace lens::stats {

class PatternCounter {
 public:
  static constexpr std::size_t pattern_count = 65536;

  explicit PatternCounter(std::unique_ptr<Avx512Counter> avx512);

  // At most a slab between two drains.
  void add(std::span<const std::uint8_t> patterns);
  void add(std::span<const std::uint16_t> patterns);
  [[nodiscard]] bool has_avx512() const { return avx512_ != nullptr; }
  // For a caller that counts these patterns itself, by index. Null if they are better given to `add`.
  std::uint32_t* table_for(std::span<const std::uint16_t> patterns);

  // The first patterns of the pages that have counts. The caller must set those to zero before more are added.
  // The work is in proportion to the range of the patterns, so a tiny tensor does not pay for 65,536 counters.
  std::span<const std::uint16_t> take_pages();
  std::uint32_t* page_at(std::uint16_t first) { return counters_ + first; }

 private:
  // Where a few patterns are frequent, neighbouring elements go to different tables, so that an increment does not wait
  // for the one before. Otherwise one table is faster, since more of it stays in the cache.
  static constexpr std::size_t table_count = 4;
  // The padding keeps a pattern's counters from sharing a cache set.
  static constexpr std::size_t table_stride = pattern_count + 272;

  void note(std::span<const std::uint16_t> patterns);
  void add_one_by_one(std::span<const std::uint16_t> patterns);
  template <class Pattern>
  void add_any(std::span<const Pattern> patterns);
  template <class Pattern>
  void add_run(const Pattern* run);

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> memory_;     // from calloc, so that pages never counted in take no memory
  std::uint32_t* counters_ = nullptr;      // in it, at the start of a cache line
  std::unique_ptr<Avx512Counter> avx512_;  // may be null
  std::size_t added_ = 0;
  std::size_t used_tables_ = 1;
  MagnitudeRange range_;
  std::array<std::uint16_t, pattern_count / page_bins> pages_{};
};

}  // namespace lens::stats
