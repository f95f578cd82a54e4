#include "pattern_counter.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

namespace lens::stats {
namespace {

// Up to here, finding the range of the patterns is cheaper than searching all counters afterwards.
constexpr std::size_t few_patterns = 65536;
constexpr std::uint32_t first_negative = 0x8000;
constexpr std::size_t run_length = 256;

template <class Pattern>
bool is_constant_run(const Pattern* run) {
  return run[0] == run[run_length - 1] && std::memcmp(run, run + 1, (run_length - 1) * sizeof(Pattern)) == 0;
}

template <class Pattern>
std::span<const Pattern> take_for_avx512(std::span<const Pattern>& patterns) {
  const auto taken =
      patterns.first(std::min(Avx512Counter::longest, patterns.size() / Avx512Counter::lanes * Avx512Counter::lanes));
  patterns = patterns.subspan(taken.size());
  return taken;
}

void pool_page(std::uint32_t* __restrict from, std::uint32_t* __restrict to) {
  for (std::size_t i = 0; i < page_bins; ++i) to[i] += std::exchange(from[i], 0);
}

}  // namespace

PatternCounter::PatternCounter(std::unique_ptr<Avx512Counter> avx512) : avx512_(std::move(avx512)) {
  constexpr std::size_t line_bytes = 64;
  constexpr std::size_t bytes = table_count * table_stride * sizeof(std::uint32_t);
  std::size_t room = bytes + line_bytes;
  memory_.reset(std::calloc(room, 1));
  void* start = memory_.get();
  if (start == nullptr) throw std::bad_alloc();
  counters_ = static_cast<std::uint32_t*>(std::align(line_bytes, bytes, start, room));
}

void PatternCounter::note(std::span<const std::uint16_t> patterns) {
  added_ += patterns.size();
  range_ = added_ >= few_patterns ? MagnitudeRange{page_bins, first_negative - 1} : widen_range(range_, patterns);
}

void PatternCounter::add(std::span<const std::uint8_t> patterns) {
  range_ = {page_bins, UINT8_MAX};
  while (avx512_ && patterns.size() >= Avx512Counter::shortest && !is_constant_run(patterns.data())) {
    avx512_->count(take_for_avx512(patterns), counters_);
  }
  add_any(patterns);
}

void PatternCounter::add(std::span<const std::uint16_t> patterns) {
  note(patterns);
  while (avx512_ && patterns.size() >= Avx512Counter::shortest) {
    const auto taken = take_for_avx512(patterns);
    const std::optional<std::uint16_t> window = Avx512Counter::window_for(taken);
    add_one_by_one(window ? avx512_->count(taken, *window, counters_) : taken);
  }
  add_one_by_one(patterns);
}

void PatternCounter::add_one_by_one(std::span<const std::uint16_t> patterns) {
  constexpr std::size_t longest_stretch = 4096;
  while (patterns.size() >= run_length) {
    const auto stretch = patterns.first(std::min(longest_stretch, patterns.size() / 16 * 16));
    patterns = patterns.subspan(stretch.size());
    if (!has_frequent_patterns(stretch)) {
      std::uint32_t* const counters = counters_;
      for (const std::uint16_t* at = stretch.data(); at != stretch.data() + stretch.size(); at += 16) {
#pragma GCC unroll 16
        for (std::size_t i = 0; i < 16; i += 2) count_pair(at + i, counters);
      }
    } else {
      add_any(stretch);
    }
  }
  add_any(patterns);
}

std::uint32_t* PatternCounter::table_for(std::span<const std::uint16_t> patterns) {
  if (has_frequent_patterns(patterns)) return nullptr;
  note(patterns);
  return counters_;
}

template <class Pattern>
void PatternCounter::add_run(const Pattern* run) {
  std::uint32_t* const counters = counters_;
  if (is_constant_run(run)) {
    counters[run[0]] += run_length;
    return;
  }
  used_tables_ = table_count;
  for (const Pattern* const end = run + run_length; run != end; run += 16) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < 16; ++i) ++counters[i % table_count * table_stride + run[i]];
  }
}

template <class Pattern>
void PatternCounter::add_any(std::span<const Pattern> patterns) {
  for (; patterns.size() >= run_length; patterns = patterns.subspan(run_length)) add_run(patterns.data());
  for (const Pattern pattern : patterns) ++counters_[pattern];
}

std::span<const std::uint16_t> PatternCounter::take_pages() {
  const std::uint32_t lowest = range_.lowest / page_bins * page_bins;
  const auto pages_of = [&](const std::uint32_t* table) {
    std::uint16_t* end = pages_.data();
    for (const std::uint32_t sign : {0U, first_negative}) {
      end = find_pages(table, sign, sign + page_bins, end);
      end = find_pages(table, sign + lowest, sign + range_.highest + 1, end);
    }
    return std::span<const std::uint16_t>(pages_.data(), end);
  };
  for (; used_tables_ > 1; --used_tables_) {
    std::uint32_t* const other = counters_ + (used_tables_ - 1) * table_stride;
    for (const std::uint32_t first : pages_of(other)) pool_page(other + first, counters_ + first);
  }
  const std::span<const std::uint16_t> pages = pages_of(counters_);
  added_ = 0;
  range_ = {};
  return pages;
}

}  // namespace lens::stats
