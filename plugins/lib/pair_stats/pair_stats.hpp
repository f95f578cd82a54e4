// What commands and the two-input analyzer `difference` tell each other: a Request goes into `Pair::argument`, and a
// Result comes back in `Comparison::detail`. Both stay within one process, so they travel as plain bytes.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <compare>
#include <cstdint>
#include <cstring>
#include <lens/sdk/session.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lens::pair_stats {

inline constexpr const char* analyzer_id = "difference";

// Elements match when |base - other| <= atol + rtol * |other|. A pair with an integer tensor takes no tolerance.
struct Request {
  double atol = 1e-8;
  double rtol = 1e-5;
  bool wants_hash = false;
  bool wants_hints = false;
  bool wants_rounding = false;
  std::array<char, 5> padding = {};  // so that equal requests have equal bytes
  std::uint64_t peak_group = 0;      // asks for `Result::peak_squares`
};

// Holds every 64-bit integer, and the square of every F64.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64 && std::numeric_limits<Wide>::max_exponent >= 4096);

// Over the pairs of elements in which both are finite. Complex numbers count as vectors of two parts.
struct Sums {
  std::uint64_t count = 0;
  Wide base_squares = 0;
  Wide other_squares = 0;
  Wide product = 0;
  Wide difference = 0;  // other - base, of the real parts
  Wide difference_squares = 0;

  Sums& operator+=(const Sums& more) {
    count += more.count;
    base_squares += more.base_squares;
    other_squares += more.other_squares;
    product += more.product;
    difference += more.difference;
    difference_squares += more.difference_squares;
    return *this;
  }

  // 0 if nothing differs, even between tensors of zeros. Undefined if only the base is zero.
  [[nodiscard]] std::optional<double> rel_l2() const {
    if (count > 0 && difference_squares == 0) return 0.0;
    if (base_squares == 0) return std::nullopt;
    return static_cast<double>(std::sqrt(difference_squares / base_squares));
  }

  [[nodiscard]] std::optional<double> cosine() const {
    if (base_squares == 0 || other_squares == 0) return std::nullopt;
    const auto value = static_cast<double>(product / std::sqrt(base_squares * other_squares));
    return std::fmax(-1.0, std::fmin(1.0, value));
  }

  [[nodiscard]] std::optional<double> sqnr_db() const {
    if (base_squares == 0 || difference_squares == 0) return std::nullopt;
    return static_cast<double>(10 * std::log10(base_squares / difference_squares));
  }
};

// One element, exactly.
struct Value {
  Wide real = 0;
  double imaginary = 0;
  lens_dtype dtype = LENS_F64;

  // The shortest text that tells it from its neighbours.
  [[nodiscard]] std::string text() const {
    if (traits(dtype).kind == Kind::complex) {
      return part(static_cast<double>(real)) + (std::signbit(imaginary) ? "-" : "+") + part(std::abs(imaginary)) + "j";
    }
    if (traits(dtype).kind == Kind::floating) return part(static_cast<double>(real));
    return real < 0 ? std::to_string(static_cast<std::int64_t>(real))
                    : std::to_string(static_cast<std::uint64_t>(real));
  }

 private:
  [[nodiscard]] std::string part(double number) const {
    if (std::isnan(number)) return "nan";
    std::array<char, 32> digits{};
    char* const begin = digits.data();
    const bool is_double = dtype == LENS_F64 || dtype == LENS_C128;
    return {begin, is_double ? std::to_chars(begin, begin + digits.size(), number).ptr
                             : std::to_chars(begin, begin + digits.size(), static_cast<float>(number)).ptr};
  }
};

struct Mismatch {
  std::uint64_t index = unknown;  // row-major; `unknown` if every element matches
  Value base;
  Value other;
};

// XXH3 of the stored bits. Comparable between tensors of one dtype and shape, whatever the number of workers.
struct Hash {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  std::strong_ordering operator<=>(const Hash&) const = default;
};

struct Side {
  std::uint64_t nan_count = 0;
  std::uint64_t first_nan = unknown;
  Hash hash;  // on request
};

// Along one axis, each head of the other holds the base's head in a different order. With `to_halves`,
// other[j] = base[2j] and other[head_size / 2 + j] = base[2j + 1]; without it, base and other change places.
struct Rotary {
  std::uint64_t head_size = 0;
  bool is_last_axis = false;  // or the first, which is what a vector has
  bool to_halves = false;

  bool operator==(const Rotary&) const = default;
};

// Guesses from a few samples, given on request and only if the tensors differ clearly. Verify them on every element.
struct Hints {
  bool looks_transposed = false;  // in the last two axes, which are square
  std::size_t rotary_count = 0;
  std::array<Rotary, 16> rotary_slots{};

  // The likeliest first.
  [[nodiscard]] std::span<const Rotary> rotary() const { return {rotary_slots.data(), rotary_count}; }
};

struct Result {
  Sums sums;
  Wide max_abs_diff = 0;  // over the same pairs as `sums`
  std::uint64_t element_count = 0;
  std::uint64_t mismatch_count = 0;  // equal infinities match; NaN matches nothing
  std::uint64_t changed_count = 0;   // with no tolerance; NaN against NaN is no change
  bool is_identical = true;          // the same dtype and bits, which NaN can have too
  // The dtypes differ, and each element of one side is the other's, rounded to nearest-even. NaN stays NaN.
  bool is_cast = true;
  // On request. No element moved by more than a step of BF16 or F16, in whatever dtypes the two are stored.
  bool is_within_half_step = false;
  // On request. The base's sum of squares, if each element were as large as the largest in its run of `peak_group`.
  // A run that is longer than a row stands for the whole tensor.
  Wide peak_squares = 0;
  Side base;
  Side other;
  Mismatch first;
  Mismatch worst;  // the largest difference among the mismatches; one with NaN or infinity outranks all
  Hints hints;
};

namespace detail {

template <class Plain>
std::string to_bytes(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

template <class Plain>
Plain from_bytes(std::string_view bytes) {
  if (bytes.size() != sizeof(Plain)) {
    throw Error(LENS_FAILED, "the analyzer 'difference' and this command are of different versions; reinstall lens");
  }
  Plain plain;
  std::memcpy(&plain, bytes.data(), sizeof plain);
  return plain;
}

}  // namespace detail

inline std::string encode(const Request& request) { return detail::to_bytes(request); }
inline std::string encode(const Result& result) { return detail::to_bytes(result); }

inline Request decode_request(std::string_view argument) {
  return argument.empty() ? Request{} : detail::from_bytes<Request>(argument);
}

// Nothing, if the pair could not be compared.
inline std::optional<Result> result_of(const Comparison& comparison, std::size_t pair) {
  if (!comparison.was_compared(pair)) return std::nullopt;
  return detail::from_bytes<Result>(comparison.detail(pair));
}

}  // namespace lens::pair_stats
