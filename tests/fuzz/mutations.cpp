#include "mutations.hpp"

#include <array>
#include <cstdint>
#include <random>

namespace lens::fuzz {
namespace {

class Mutation {
 public:
  Mutation(std::string& input, unsigned seed) : input_(input), random_(seed) {}

  void apply() {
    switch (below(6)) {
      case 0: return replace(run_of("0123456789"), std::to_string(edge()));
      case 1: return replace(run_of("0123456789"), std::to_string(static_cast<std::int64_t>(edge())));
      case 2: return overwrite_field();
      case 3: return widen_pickled_number();
      case 4: return replace(run_of(word_characters), text_of(run_of(word_characters)));
      default: return replace_json_value();
    }
  }

 private:
  static constexpr const char* word_characters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

  struct Range {
    std::size_t start;
    std::size_t end;
  };

  std::size_t below(std::size_t end) { return random_() % end; }

  std::uint64_t edge() {
    constexpr std::array<std::uint64_t, 12> powers{0, 0, 1, 3, 8, 16, 30, 31, 32, 61, 62, 63};
    const std::uint64_t power = below(8) == 0 ? 0 : std::uint64_t{1} << powers.at(below(powers.size()));
    return power + below(3) - 1;
  }

  std::string edge_bytes(std::size_t count) {
    const std::uint64_t value = edge();
    return {reinterpret_cast<const char*>(&value), count};
  }

  std::size_t one_of(std::string_view characters) {
    const std::size_t at = input_.find_first_of(characters, below(input_.size()));
    return std::min(at == std::string::npos ? input_.find_first_of(characters) : at, input_.size() - 1);
  }

  Range run_of(std::string_view characters) {
    const std::size_t inside = one_of(characters);
    return {input_.find_last_not_of(characters, inside) + 1, input_.find_first_not_of(characters, inside)};
  }

  [[nodiscard]] std::string text_of(Range range) const { return input_.substr(range.start, range.end - range.start); }
  void replace(Range range, const std::string& text) {
    if (range.start <= range.end) input_.replace(range.start, range.end - range.start, text);
  }

  // A small number in a wide field is a byte that zeros follow.
  void overwrite_field() {
    const std::size_t zeros = input_.find(std::string(3, '\0'), below(input_.size()));
    const std::size_t at = input_.find_last_not_of('\0', zeros == std::string::npos ? below(input_.size()) : zeros);
    const std::size_t width = below(2) == 0 ? 4 : 8;
    if (at != std::string::npos) input_.replace(at, width, edge_bytes(width));
  }

  // From the opcode BININT1 to LONG1.
  void widen_pickled_number() { input_.replace(one_of("K"), 2, "\x8a\x08" + edge_bytes(8)); }

  void replace_json_value() {
    constexpr std::array values{"null", "true", "[]", "{}", "[[]]", "\"\"", "-0.5", "1e999", "\"\\u0000\"", "[0,0]"};
    const std::size_t start = one_of(":[,") + 1;
    const std::size_t first = input_.find_first_not_of(' ', start);
    const bool is_list = first != std::string::npos && input_[first] == '[';
    const std::size_t end = input_.find_first_of(is_list ? "]" : ",]}\n", start);
    if (end != std::string::npos) replace({start, end + (is_list ? 1 : 0)}, values.at(below(values.size())));
  }

  std::string& input_;
  std::minstd_rand random_;
};

}  // namespace

std::string mutated(std::string input, unsigned seed) {
  if (!input.empty()) Mutation(input, seed).apply();
  return input;
}

}  // namespace lens::fuzz
