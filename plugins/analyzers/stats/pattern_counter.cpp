#include "pattern_counter.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "kernels.hpp"

namespace lens::stats {
namespace {

// Up to here, marking each pattern as it comes is cheaper than searching the tables afterwards.
constexpr std::size_t few_patterns = 8192;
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

}  // namespace

PatternCounter::PatternCounter(std::unique_ptr<Avx512Counter> avx512)
    : counters_(static_cast<std::uint32_t*>(std::calloc(table_count * table_stride, sizeof(std::uint32_t)))),
      avx512_(std::move(avx512)) {
  if (!counters_) throw std::bad_alloc();
}

void PatternCounter::add(std::span<const std::uint8_t> patterns) {
  while (avx512_ && patterns.size() >= Avx512Counter::shortest && !is_constant_run(patterns.data())) {
    avx512_->count(take_for_avx512(patterns), table(0));
    std::fill_n(is_touched_.begin(), 256 / 64, true);
  }
  add_any(patterns);
}

void PatternCounter::add(std::span<const std::uint16_t> patterns) {
  const auto window =
      avx512_ && patterns.size() >= Avx512Counter::shortest ? Avx512Counter::window_for(patterns) : std::nullopt;
  while (window && patterns.size() >= Avx512Counter::shortest) {
    const auto taken = take_for_avx512(patterns);
    added_ += taken.size();
    unmarked_words_ = occupied_.size();
    add_one_by_one(avx512_->count(taken, *window, table(0)));
  }
  add_one_by_one(patterns);
}

void PatternCounter::add_one_by_one(std::span<const std::uint16_t> patterns) {
  constexpr std::size_t longest_stretch = 4096;
  while (patterns.size() >= run_length) {
    const auto stretch = patterns.first(std::min(longest_stretch, patterns.size() / 16 * 16));
    patterns = patterns.subspan(stretch.size());
    if (std::uint32_t* counters = table_for(stretch)) {
      for (const std::uint16_t* at = stretch.data(); at != stretch.data() + stretch.size(); at += 16) {
#pragma GCC unroll 16
        for (std::size_t i = 0; i < 16; ++i) ++counters[at[i]];
      }
    } else {
      add_any(stretch);
    }
  }
  add_any(patterns);
}

std::uint32_t* PatternCounter::table_for(std::span<const std::uint16_t> patterns) {
  if (added_ + patterns.size() <= few_patterns || has_frequent_patterns(patterns)) return nullptr;
  added_ += patterns.size();
  unmarked_words_ = occupied_.size();
  return table(0);
}

template <class Pattern>
void PatternCounter::add_run(const Pattern* run) {
  std::uint32_t* const counters = counters_.get();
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
  constexpr std::size_t word_count = (std::size_t{1} << 8 * sizeof(Pattern)) / 64;
  added_ += patterns.size();
  if (added_ > few_patterns) {
    unmarked_words_ = std::max(unmarked_words_, word_count);
    for (; patterns.size() >= run_length; patterns = patterns.subspan(run_length)) add_run(patterns.data());
  }
  // Stores of whole bytes need not wait for one another, as setting bits in one word would.
  std::uint32_t* const counters = table(0);
  for (const Pattern pattern : patterns) {
    ++counters[pattern];
    is_touched_[pattern / 64] = true;
  }
}

// Moves the counts of 64 patterns to the first table.
void PatternCounter::pool_tables(std::size_t word) {
  std::uint32_t* const first = table(0) + 64 * word;
  for (std::size_t i = 0; i < 64; ++i) {
#pragma GCC unroll 4
    for (std::size_t other = 1; other < table_count; ++other)
      first[i] += std::exchange(first[other * table_stride + i], 0);
  }
}

void PatternCounter::find_occupied() {
  added_ = 0;
  std::fill_n(is_touched_.begin(), std::exchange(unmarked_words_, 0), true);
  for (auto first = is_touched_.begin(); (first = std::find(first, is_touched_.end(), true)) != is_touched_.end();) {
    const auto end = std::find(first, is_touched_.end(), false);
    const auto word = static_cast<std::size_t>(first - is_touched_.begin());
    const auto word_count = static_cast<std::size_t>(end - first);
    for (std::size_t i = 0; i < used_tables_; ++i) mark_occupied(table(i) + 64 * word, word_count, &occupied_[word]);
    for (std::size_t i = word; i < word + word_count; ++i)
      occupied_words_[i / 64] |= std::uint64_t{occupied_[i] != 0} << i % 64;
    std::fill(first, end, false);
    first = end;
  }
}

}  // namespace lens::stats
