#include "support/text.hpp"

#include <array>
#include <boost/nowide/utf/utf.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

namespace lens::core {
namespace {

using boost::nowide::utf::is_valid_codepoint;
using Utf8 = boost::nowide::utf::utf_traits<char>;

bool steers_layout(char32_t c) {
  return (c >= 0x80 && c <= 0x9F) || c == 0x61C || c == 0x200E || c == 0x200F || (c >= 0x2028 && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069) || c == 0xFFFE || c == 0xFFFF;
}

// Levenshtein's, with a swap of neighbours as one edit, and blind to case and to '-' against '_'.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [](char x, char y) {
    const auto folded = [](char c) { return c == '-' ? '_' : std::tolower(static_cast<unsigned char>(c)); };
    return folded(x) == folded(y);
  };
  std::vector<std::size_t> older(b.size() + 1), previous(b.size() + 1), current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      current[j] = std::min({previous[j] + 1, current[j - 1] + 1, previous[j - 1] + !same(a[i - 1], b[j - 1])});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        current[j] = std::min(current[j], older[j - 2] + 1);
      }
    }
  }
  return current.back();
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next;
    const std::uint32_t value = Utf8::decode(next, text.end());
    if (!is_valid_codepoint(value) || value < 0x20 || value == 0x7F) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      next = start + 1;
    } else if (steers_layout(value)) {
      out += fmt::format("\\u{:04x}", value);
    } else {
      out.append(start, next);
    }
  }
  return out;
}

bool is_utf8(std::string_view text) {
  for (auto next = text.begin(); next != text.end();) {
    if (!is_valid_codepoint(Utf8::decode(next, text.end()))) return false;
  }
  return true;
}

std::size_t display_width(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, Utf8::is_lead));
}

std::string wrapped(std::string_view text, std::size_t indent, std::size_t width) {
  std::string out;
  std::size_t column = 0;
  for (const std::string& word : split(text, ' ')) {
    if (column > 0 && column + 1 + display_width(word) > width) {
      out += '\n';
      column = 0;
    }
    const std::size_t gap = column == 0 ? indent : 1;
    out.append(gap, ' ').append(word);
    column += gap + display_width(word);
  }
  return out + '\n';
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string byte_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;  // It would round to 1024.0.
  return fmt::format("{:.1f} {}", value, units.at(unit));
}

std::string exact_number(double value) {
  const bool plain = value == 0 || (std::abs(value) >= 1e-9 && std::abs(value) < 1e16);
  std::array<char, 64> digits{};
  const auto style = plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, style).ptr};
}

std::string rounded_number(double value) {
  if (std::isnan(value)) return "undefined";
  const double magnitude = std::abs(value);
  if ((magnitude >= 1e3 && magnitude < 1e7) || (magnitude < 1e12 && value == std::floor(value))) {
    return fmt::format("{:.0f}", value);
  }
  // A share or a percentage just short of all must not read as all.
  for (int digits = 4;; ++digits) {
    std::string text = fmt::format("{:.{}g}", value, digits);
    if (!(text == "1" && value < 1) && !(text == "100" && value < 100)) return text;
  }
}

std::optional<std::string> nearest(std::string_view typed, std::span<const std::string> candidates) {
  typed = typed.substr(0, 100);
  std::optional<std::string> best;
  std::size_t bound = std::max<std::size_t>(2, typed.size() / 3) + 1;
  for (const std::string& name : candidates) {
    if (name.size() >= typed.size() + bound) continue;
    if (const std::size_t distance = edit_distance(typed, name); distance < bound) {
      best = name;
      bound = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view typed, std::span<const std::string> candidates) {
  if (candidates.empty()) return "";
  if (const auto name = nearest(typed, candidates)) return fmt::format(" Did you mean '{}'?", *name);
  return fmt::format(" Use one of: {}.", joined(candidates, ", "));
}

}  // namespace lens::core
