#pragma once

#include <doctest/doctest.h>

#include <ostream>

#include "support/basics.hpp"

namespace lens::core {

// SplitMix64: the standard distributions differ between libraries, and a seed should mean the same everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t below(std::uint64_t end) {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return (z ^ z >> 31) % end;
  }

  std::string bytes(std::size_t count) {
    std::string text(count, '\0');
    for (std::size_t at = 0; at < count; at += 8) {
      const std::uint64_t word = below(UINT64_MAX);
      std::memcpy(text.data() + at, &word, std::min<std::size_t>(8, count - at));
    }
    return text;
  }

  template <class Item>
  void shuffle(std::vector<Item>& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::uint64_t state_;
};

// Checks that `action` throws an Error whose message holds `words`.
template <class Action>
void check_refusal(Action action, const std::string& words) {
  std::string message = "nothing was thrown";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK_MESSAGE(message.find(words) != std::string::npos, "expected \"", words, "\" in: ", message);
}

}  // namespace lens::core
