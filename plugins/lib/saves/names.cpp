#include "lib/saves/names.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <lens/sdk/tensor.hpp>
#include <set>

#include "lib/numbering/numbering.hpp"

namespace lens {
namespace {

// A run of letters, in lower case, and the number that follows it.
struct Token {
  std::string word;
  std::optional<double> number;
};

std::vector<Token> tokens_of(std::string_view name) {
  std::vector<Token> tokens;
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      if (std::isalpha(before) == 0) tokens.emplace_back();
      tokens.back().word += static_cast<char>(std::tolower(letter));
    } else if (std::isdigit(letter) != 0) {
      if (tokens.empty() || (std::isdigit(before) == 0 && tokens.back().number)) tokens.emplace_back();
      tokens.back().number = tokens.back().number.value_or(0) * 10 + (letter - '0');
    }
    before = letter;
  }
  return tokens;
}

// The number that `pick` finds in each name, or none at all if they fall somewhere or never rise.
template <class Pick>
Series rising(const std::vector<std::string>& names, Pick pick) {
  constexpr double largest_step = 1e15;
  Series numbers;
  for (const std::string& name : names) numbers.push_back(pick(name));
  const std::vector<double> known = known_of(numbers);
  const bool rises =
      !known.empty() && std::ranges::is_sorted(known) && known.front() < known.back() && known.back() <= largest_step;
  return rises ? numbers : Series(names.size());
}

std::size_t distinct_count(const Series& numbers) {
  const std::vector<double> known = known_of(numbers);
  return std::set(known.begin(), known.end()).size();
}

}  // namespace

std::string word_among(std::string_view name, std::string_view words) {
  for (const Token& token : tokens_of(name)) {
    if (has_word(words, token.word)) return token.word;
  }
  return {};
}

std::optional<double> number_after(std::string_view name, std::string_view words) {
  std::optional<double> number;
  for (const Token& token : tokens_of(name)) {
    if (token.number && has_word(words, token.word)) number = token.number;
  }
  return number;
}

std::optional<std::uint64_t> number_in(std::string_view name) {
  const std::size_t end = name.find_last_of("0123456789") + 1;
  const std::size_t start = end == 0 ? 0 : name.find_last_not_of("0123456789", end - 1) + 1;
  return numbering::number(name.substr(start, end - start));
}

bool means_last(std::string_view name) {
  const auto fits = [](const Token& token) {
    return token.word == "v" || (!token.number && has_word("last latest checkpoint ckpt model weights", token.word));
  };
  const std::string_view stem = name.substr(0, name.find('.'));
  return !word_among(stem, "last latest").empty() && std::ranges::all_of(tokens_of(stem), fits);
}

std::optional<double> loss_in(std::string_view name) {
  constexpr std::string_view word = "loss";
  const std::size_t at = name.find(word);
  if (at == std::string_view::npos) return std::nullopt;
  name.remove_prefix(at + word.size());
  if (name.starts_with('=') || name.starts_with('_') || name.starts_with('-')) name.remove_prefix(1);
  double loss = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), loss, std::chars_format::fixed);
  // A whole number is more likely the step, as in "focal_loss_500.pt".
  const std::string_view text(name.data(), end);
  const bool is_loss = error == std::errc() && std::isfinite(loss) && text.find('.') < text.size() - 1;
  return is_loss ? std::optional(loss) : std::nullopt;
}

std::string printable(std::string_view address) {
  const std::size_t scheme_end = address.find("://");
  if (scheme_end == std::string_view::npos) return std::string(address);
  std::string text(address.substr(0, address.find('?')));
  const std::size_t host = scheme_end + 3;
  const std::size_t at = text.rfind('@', text.find('/', host));
  if (at != std::string::npos && at >= host) text.erase(host, at + 1 - host);
  return text;
}

std::string last_segment(std::string_view address) {
  std::string path = printable(address);
  path.erase(path.find_last_not_of('/') + 1);
  return path.substr(path.rfind('/') + 1);
}

std::vector<std::string> short_labels(const std::vector<std::string>& names) {
  std::vector<std::string> labels = names;
  for (std::string& label : labels) label.erase(label.find_last_not_of('/') + 1);
  for (std::size_t slash = 0; (slash = labels.front().find('/')) != std::string::npos;) {
    const std::string folder = labels.front().substr(0, slash + 1);
    if (!std::ranges::all_of(labels, [&](const std::string& label) { return label.starts_with(folder); })) break;
    for (std::string& label : labels) label.erase(0, folder.size());
  }
  for (std::size_t slash = 0; (slash = labels.front().rfind('/')) != std::string::npos;) {
    const std::string file = labels.front().substr(slash);
    if (!std::ranges::all_of(labels, [&](const std::string& label) { return label.ends_with(file); })) break;
    for (std::string& label : labels) label.erase(label.size() - file.size());
  }
  return labels;
}

Series step_numbers(const std::vector<std::string>& names) {
  auto best = rising(names, [](const std::string& name) { return number_after(name, step_words); });
  std::size_t places = 0;
  for (const std::string& name : names) places = std::max(places, tokens_of(name).size());
  for (std::size_t place = 0; place < places; ++place) {
    auto numbers = rising(names, [place](const std::string& name) {
      const std::vector<Token> tokens = tokens_of(name);
      return place < tokens.size() ? tokens[place].number : std::nullopt;
    });
    if (distinct_count(numbers) > distinct_count(best)) best = std::move(numbers);
  }
  return best;
}

}  // namespace lens
