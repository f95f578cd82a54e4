#include "avx512_counter.hpp"

#include <algorithm>
#include <array>

#include "kernels.hpp"

#if defined(__x86_64__)
// Highway 1.0 has neither the compression of bytes nor GFNI.
#include <hwy/targets.h>
#include <immintrin.h>

#define LENS_AVX512 gnu::target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vbmi2,avx512bitalg,gfni,popcnt")

// g++ 12 takes the undefined vectors in its own header for uninitialized (its bug 105593).
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace lens::stats {
namespace {

constexpr std::size_t lanes = Avx512Counter::lanes;
constexpr std::uint16_t sign_bit = 0x8000;

template <class Rule>
constexpr std::array<std::uint8_t, lanes> lanes_by(Rule rule) {
  std::array<std::uint8_t, lanes> bytes{};
  for (std::size_t i = 0; i < lanes; ++i) bytes[i] = static_cast<std::uint8_t>(rule(i));
  return bytes;
}

constexpr auto low_bytes = lanes_by([](std::size_t i) { return 2 * i; });
constexpr auto high_bytes = lanes_by([](std::size_t i) { return 2 * i + 1; });
constexpr auto transposed_bytes = lanes_by([](std::size_t i) { return i % 8 * 8 + i / 8; });

// A store of 64 bytes nearly always straddles two cache lines, and half of them are nearly always enough.
[[LENS_AVX512]] inline void store_first(void* to, __m512i vector, std::size_t bytes) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_castsi512_si256(vector));
  if (bytes > lanes / 2) [[unlikely]] {
    _mm512_storeu_si512(to, vector);
  }
}

[[LENS_AVX512]] inline void append_where(std::uint8_t*& end, __m512i bytes, __m512i keys, std::uint8_t key) {
  const __mmask64 chosen = _mm512_cmpeq_epi8_mask(keys, _mm512_set1_epi8(static_cast<char>(key)));
  const auto count = static_cast<std::size_t>(_mm_popcnt_u64(chosen));
  store_first(end, _mm512_mask_compress_epi8(bytes, chosen, bytes), count);
  end += count;
}

[[LENS_AVX512]] inline void append_outside(std::uint16_t*& end, __m512i patterns, __m512i offsets) {
  const __mmask32 chosen =
      _mm512_test_epi16_mask(offsets, _mm512_set1_epi16(sign_bit - Avx512Counter::window_patterns));
  const auto count = static_cast<std::size_t>(_mm_popcnt_u32(chosen));
  store_first(end, _mm512_mask_compress_epi16(patterns, chosen, patterns), 2 * count);
  end += count;
}

// Adds two bits to each bit of `sum`, and returns the carries.
[[LENS_AVX512]] inline __m512i carry_save(__m512i& sum, __m512i a, __m512i b) {
  constexpr int parity = 0x96;
  constexpr int equal_bits_or_not_sum = 0xD4;  // the majority, in a form that needs no copy of a register
  sum = _mm512_ternarylogic_epi64(sum, a, b, parity);
  return _mm512_ternarylogic_epi64(a, b, sum, equal_bits_or_not_sum);
}

// Byte i tells how many of the eight words have bit i set.
[[LENS_AVX512]] inline __m512i count_by_position(__m512i words) {
  const __m512i identity = _mm512_set1_epi64(static_cast<long long>(0x8040201008040201));
  const __m512i columns = _mm512_permutexvar_epi8(_mm512_loadu_si512(transposed_bytes.data()), words);
  return _mm512_popcnt_epi8(_mm512_gf2p8affine_epi64_epi8(identity, columns, 0));
}

// Bit i of each word of a plane is one binary digit of how often the value i was seen there.
struct Planes {
  __m512i ones, twos, fours, eights;

  // A rotation ignores all but the low six bits of its distance.
  template <unsigned Byte>
  [[LENS_AVX512]] __m512i add_pair(__m512i bytes) {
    const __m512i one = _mm512_set1_epi64(1);
    return carry_save(ones, _mm512_rolv_epi64(one, _mm512_srli_epi64(bytes, 8 * Byte + 2)),
                      _mm512_rolv_epi64(one, _mm512_srli_epi64(bytes, 8 * Byte + 10)));
  }

  // Returns the carries of weight 8.
  [[LENS_AVX512, gnu::always_inline]] __m512i add(const std::uint8_t* from) {
    const __m512i bytes = _mm512_load_si512(from);
    const __m512i low = carry_save(twos, add_pair<0>(bytes), add_pair<2>(bytes));
    const __m512i high = carry_save(twos, add_pair<4>(bytes), add_pair<6>(bytes));
    return carry_save(fours, low, high);
  }
};

// Patterns that the scalar units count while the vector units are busy.
struct Leftovers {
  std::span<const std::uint16_t> patterns = {};
  std::uint32_t* counters = nullptr;

  [[gnu::always_inline]] void count_some() {
    constexpr std::size_t some = 20;  // to 128 in the window, as in normally distributed weights
    if (patterns.size() < some) return;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < some; i += 2) count_pair(&patterns[i], counters);
    patterns = patterns.subspan(some);
  }
};

using Counts = std::array<std::uint16_t, lanes>;

[[LENS_AVX512]] inline void add_shifted(Counts& counts, __m512i bytes, unsigned shift) {
  const __m512i low = _mm512_slli_epi16(_mm512_cvtepu8_epi16(_mm512_castsi512_si256(bytes)), shift);
  const __m512i high = _mm512_slli_epi16(_mm512_cvtepu8_epi16(_mm512_extracti64x4_epi64(bytes, 1)), shift);
  _mm512_storeu_si512(counts.data(), _mm512_add_epi16(_mm512_loadu_si512(counts.data()), low));
  _mm512_storeu_si512(&counts[lanes / 2], _mm512_add_epi16(_mm512_loadu_si512(&counts[lanes / 2]), high));
}

// Counts the top six bits of each byte. Writes past `end`.
[[LENS_AVX512]] inline void count_top_bits(const std::uint8_t* at, std::uint8_t* end, Counts& counts,
                                           Leftovers& leftovers) {
  constexpr std::ptrdiff_t step = 2 * lanes;
  constexpr std::ptrdiff_t steps_in_a_byte = 255 / 8;
  const __m512i zero = _mm512_setzero_si512();
  _mm512_storeu_si512(end, zero);
  _mm512_storeu_si512(end + lanes, zero);
  Planes planes{zero, zero, zero, zero};
  counts = {};
  while (at < end) {
    __m512i sixteens = zero;
    for (const std::uint8_t* stop = at + std::min(end - at, steps_in_a_byte * step); at < stop; at += step) {
      leftovers.count_some();
      const __m512i first = planes.add(at);
      sixteens = _mm512_add_epi8(sixteens, count_by_position(carry_save(planes.eights, first, planes.add(at + lanes))));
    }
    add_shifted(counts, sixteens, 4);
  }
  __m512i rest = count_by_position(planes.eights);
  rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_by_position(planes.fours));
  rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_by_position(planes.twos));
  rest = _mm512_add_epi8(_mm512_add_epi8(rest, rest), count_by_position(planes.ones));
  add_shifted(counts, rest, 0);
  counts[0] -= static_cast<std::uint16_t>(at - end);
}

// Sorts by the lowest bits, which are the most evenly spread. Reads up to a multiple of `lanes`.
[[LENS_AVX512]] Leftovers count_bytes(const std::uint8_t* at, const std::uint8_t* end, Avx512Counter::Bin* bins,
                                      std::uint32_t* counters, Leftovers leftovers) {
  std::array<std::uint8_t*, 4> ends{bins[0].bytes, bins[1].bytes, bins[2].bytes, bins[3].bytes};
  for (auto [end0, end1, end2, end3] = ends; at < end; at += lanes, ends = {end0, end1, end2, end3}) {
    const __m512i bytes = _mm512_loadu_si512(at);
    const __m512i keys = _mm512_and_si512(bytes, _mm512_set1_epi8(3));
    append_where(end0, bytes, keys, 0);
    append_where(end1, bytes, keys, 1);
    append_where(end2, bytes, keys, 2);
    append_where(end3, bytes, keys, 3);
  }
  alignas(lanes) std::array<Counts, 4> counts;
  for (std::size_t key = 0; key < 4; ++key) count_top_bits(bins[key].bytes, ends[key], counts[key], leftovers);
  for (std::size_t top = 0; top < lanes; ++top) {
#pragma GCC unroll 4
    for (std::size_t key = 0; key < 4; ++key) counters[4 * top + key] += counts[key][top];
  }
  return leftovers;
}

struct Step {
  __m512i first, second;
};

[[LENS_AVX512]] inline Step load_step(const std::uint16_t* from) {
  return {_mm512_loadu_si512(from), _mm512_loadu_si512(from + lanes / 2)};
}

struct Sorted {
  std::array<std::uint8_t*, 4> ends;
  std::uint16_t* others_end;
};

constexpr std::array<std::uint8_t, 4> high_bytes_in_window{0x00, 0x01, 0x80, 0x81};

// The bins get the low bytes of the offsets from `window`.
[[LENS_AVX512]] Sorted sort_by_high_byte(std::span<const std::uint16_t> patterns, std::uint16_t window,
                                         Avx512Counter::Bin* bins, std::uint16_t* others) {
  std::uint8_t *end0 = bins[0].bytes, *end1 = bins[1].bytes, *end2 = bins[2].bytes, *end3 = bins[3].bytes;
  const __m512i start = _mm512_set1_epi16(static_cast<short>(window));
  const __m512i lows = _mm512_loadu_si512(low_bytes.data());
  const __m512i highs = _mm512_loadu_si512(high_bytes.data());
  const std::uint16_t* const last = patterns.data() + patterns.size() - lanes;
  // Two steps ahead, since the processor may hold back a load until the addresses of all earlier stores are known.
  Step next = load_step(patterns.data());
  Step after_next = load_step(std::min(patterns.data() + lanes, last));
  for (const std::uint16_t* at = patterns.data(); at <= last; at += lanes) {
    const auto [first, second] = next;
    next = after_next;
    after_next = load_step(last - at > static_cast<std::ptrdiff_t>(2 * lanes) ? at + 2 * lanes : last);
    const __m512i first_offsets = _mm512_sub_epi16(first, start);
    const __m512i second_offsets = _mm512_sub_epi16(second, start);
    const __m512i bytes = _mm512_permutex2var_epi8(first_offsets, lows, second_offsets);
    const __m512i keys = _mm512_permutex2var_epi8(first_offsets, highs, second_offsets);
    append_where(end0, bytes, keys, high_bytes_in_window[0]);
    append_where(end1, bytes, keys, high_bytes_in_window[1]);
    append_where(end2, bytes, keys, high_bytes_in_window[2]);
    append_where(end3, bytes, keys, high_bytes_in_window[3]);
    append_outside(others, first, first_offsets);
    append_outside(others, second, second_offsets);
  }
  return {{end0, end1, end2, end3}, others};
}

// Returns its start, and how many of the magnitudes it holds.
[[LENS_AVX512]] std::pair<std::uint16_t, int> fullest_window(const Counts& magnitudes) {
  const __m512i first = _mm512_loadu_si512(magnitudes.data());
  const __m512i second = _mm512_loadu_si512(magnitudes.data() + lanes / 2);
  const __m512i width = _mm512_set1_epi16(Avx512Counter::window_patterns);
  int best = 0;  // the count, and below it the window
  for (const std::uint16_t window : magnitudes) {
    const __m512i start = _mm512_set1_epi16(static_cast<short>(window));
    const int count = _mm_popcnt_u32(_mm512_cmplt_epu16_mask(_mm512_sub_epi16(first, start), width)) +
                      _mm_popcnt_u32(_mm512_cmplt_epu16_mask(_mm512_sub_epi16(second, start), width));
    best = std::max(best, count << 16 | window);
  }
  return {static_cast<std::uint16_t>(best), best >> 16};
}

}  // namespace

std::unique_ptr<Avx512Counter> Avx512Counter::create() {
  const bool is_supported = (hwy::SupportedTargets() & HWY_AVX3) != 0 && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
                            __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") &&
                            __builtin_cpu_supports("gfni");
  return is_supported ? std::make_unique_for_overwrite<Avx512Counter>() : nullptr;
}

std::optional<std::uint16_t> Avx512Counter::window_for(std::span<const std::uint16_t> patterns) {
  constexpr int fewest_inside = lanes * 5 / 8;
  // An odd stride does not keep to a few columns.
  const std::size_t stride = (patterns.size() / lanes - 1) | 1;
  Counts magnitudes;
  for (std::size_t i = 0; i < lanes; ++i) magnitudes[i] = patterns[i * stride] & (sign_bit - 1);
  // Constant data has a faster way.
  if (std::ranges::count(magnitudes, magnitudes[0]) == lanes) return std::nullopt;
  const auto [window, inside] = fullest_window(magnitudes);
  if (inside < fewest_inside) return std::nullopt;
  return std::min<std::uint16_t>(window, sign_bit - window_patterns);
}

std::span<const std::uint16_t> Avx512Counter::count(std::span<const std::uint16_t> patterns, std::uint16_t window,
                                                    std::uint32_t* counters) {
  const Sorted sorted = sort_by_high_byte(patterns, window, by_high_byte_, others_);
  const std::span<const std::uint16_t> others(others_, sorted.others_end);
  const bool is_repetitive = has_frequent_patterns(others);
  Leftovers leftovers = is_repetitive ? Leftovers{} : Leftovers{others, counters};
  for (std::size_t bin = 0; bin < 4; ++bin) {
    const auto size = static_cast<std::size_t>(sorted.ends[bin] - by_high_byte_[bin].bytes);
    std::uint32_t* const own = counters + window + (high_bytes_in_window[bin] << 8);
    std::fill_n(sorted.ends[bin], lanes, 0);
    leftovers = count_bytes(by_high_byte_[bin].bytes, sorted.ends[bin], by_low_bits_, own, leftovers);
    own[0] -= static_cast<std::uint32_t>(-size % lanes);
  }
  return is_repetitive ? others : leftovers.patterns;
}

void Avx512Counter::count(std::span<const std::uint8_t> patterns, std::uint32_t* counters) {
  count_bytes(patterns.data(), patterns.data() + patterns.size(), by_low_bits_, counters, {});
}

}  // namespace lens::stats

#else

namespace lens::stats {

std::unique_ptr<Avx512Counter> Avx512Counter::create() { return nullptr; }
std::optional<std::uint16_t> Avx512Counter::window_for(std::span<const std::uint16_t>) { return std::nullopt; }
std::span<const std::uint16_t> Avx512Counter::count(std::span<const std::uint16_t> all, std::uint16_t, std::uint32_t*) {
  return all;
}
void Avx512Counter::count(std::span<const std::uint8_t> patterns, std::uint32_t* counters) {
  for (const std::uint8_t pattern : patterns) ++counters[pattern];
}

}  // namespace lens::stats

#endif
