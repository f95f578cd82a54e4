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

// Judged from the first few.
bool has_frequent_patterns(std::span<const std::uint16_t> patterns) {
  constexpr std::size_t sample = 64;
  if (patterns.size() < sample + 2) return true;
  std::uint16_t repeats = 0;
  for (std::size_t i = 0; i < sample; ++i)
    repeats += (patterns[i] == patterns[i + 1]) + (patterns[i] == patterns[i + 2]);
  return repeats > 2;
}

}  // namespace

PatternCounter::PatternCounter()
    : counters_(static_cast<std::uint32_t*>(std::calloc(table_count * table_stride, sizeof(std::uint32_t)))) {
  if (!counters_) throw std::bad_alloc();
}

void PatternCounter::add(std::span<const std::uint8_t> patterns) { add_any(patterns); }

void PatternCounter::add(std::span<const std::uint16_t> patterns) {
  constexpr std::size_t stretch_length = 4096;
  for (; patterns.size() >= stretch_length; patterns = patterns.subspan(stretch_length)) {
    const auto stretch = patterns.first(stretch_length);
    if (std::uint32_t* counters = table_for(stretch)) {
      for (const std::uint16_t* at = stretch.data(); at != stretch.data() + stretch_length; at += 16) {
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
