#include "lib/torch/opaque.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

#include "lib/zip/zip.hpp"

namespace torch {
namespace {

constexpr std::uint64_t min_model_bytes = 4096;
// Settings and source code are taken to be no longer than this.
constexpr std::uint64_t max_prose_bytes = 256 << 10;
constexpr std::size_t min_base64_run = 40;

bool is_binary(std::string_view content) {
  const auto is_control = [](unsigned char c) { return (c < 0x20 && std::isspace(c) == 0 && c != 0x1B) || c >= 0xF8; };
  return static_cast<std::size_t>(std::ranges::count_if(content, is_control)) * 50 > content.size();
}

bool is_encoded(std::string_view text) {
  std::size_t data = 0;
  std::size_t run = 0;
  std::size_t letters = 0;  // in the run
  for (const unsigned char c : text) {
    const bool is_digit = std::isdigit(c) != 0;
    const bool is_letter = std::isalpha(c) != 0 || c == '+' || c == '/';
    run = is_digit || is_letter ? run + 1 : 0;
    letters = run == 0 ? 0 : letters + (is_letter ? 1 : 0);
    data += is_digit ? 1 : 0;
    if (run >= min_base64_run) data += std::exchange(letters, 0);
  }
  return data * 3 > text.size();
}

// NumPy keeps text as UTF-32.
bool is_wide_text(std::string_view content) {
  if (content.size() < 64) return false;
  for (std::size_t at = 0; at < 64; at += 4) {
    if (content[at] == '\0' || content[at + 2] != '\0' || content[at + 3] != '\0') return false;
  }
  return true;
}

}  // namespace

bool begins_like_a_file(std::string_view head) {
  if (head.size() < 10) return false;
  return (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) || head.starts_with(zip::local_signature) ||
         head.starts_with("\x93NUMPY") || head.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6);
}

bool looks_like_data(std::string_view content, Topic topic) {
  if (topic == Topic::random || topic == Topic::tokenizer) return false;
  return is_binary(content) || (topic != Topic::record && is_encoded(content));
}

bool Opaque::could_hold_weights() const {
  if (size_bytes < min_named_model_bytes) return false;
  if (is_wide_text(start)) {
    std::string narrow(start);
    std::erase(narrow, '\0');
    return Opaque{name, topic, size_bytes / 4, narrow}.could_hold_weights();
  }
  const bool may_be_model = topic == Topic::unknown || topic == Topic::optimizer;
  if (size_bytes > max_prose_bytes && may_be_model) return true;
  const std::string words = may_be_model ? words_of(name) : " ";
  if (has_phrase(words, "booster") && ends_with_phrase(words, "booster handle")) return true;
  const bool is_named = has_phrase(words, "booster") || ends_with_phrase(words, "model handle") || names_weights(words);
  return (is_named || size_bytes >= min_model_bytes) && looks_like_data(start, topic);
}

}  // namespace torch
