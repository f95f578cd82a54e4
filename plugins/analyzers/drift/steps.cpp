#include "steps.hpp"

#include <algorithm>
#include <cctype>
#include <lens/sdk/tensor.hpp>
#include <map>
#include <numeric>
#include <optional>

#include "common/alignment/names.hpp"
#include "common/file_names/file_names.hpp"

namespace lens::drift {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view step_words = "step steps globalstep iter iters iteration update updates ba";
constexpr std::string_view checkpoint_words = "checkpoint ckpt epoch ep model weights snapshot";
// What trainers save beside the weights under a similar name.
constexpr std::string_view companion_words =
    "optim optimizer opt scheduler rng random rank ema log logs eval evals sample samples version run tmp temp last "
    "latest";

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

// The first word of the name that is one of `words`, or nothing.
std::string word_among(std::string_view name, std::string_view words) {
  for (const Token& token : tokens_of(name)) {
    if (has_word(words, token.word)) return token.word;
  }
  return {};
}

std::optional<double> named_step(std::string_view name) {
  std::optional<double> step;
  for (const Token& token : tokens_of(name)) {
    if (token.number && has_word(step_words, token.word)) step = token.number;
  }
  return step;
}

std::string last_segment(std::string_view address) {
  std::string path = printable(address);
  path.erase(path.find_last_not_of('/') + 1);
  return path.substr(path.rfind('/') + 1);
}

struct Candidate {
  std::string address;
  std::string name;
};

// Entries whose names start alike, and have the same companion word or none.
using Families = std::map<std::pair<std::string, std::string>, std::vector<Candidate>>;

bool may_be_step(std::string_view name, bool is_folder) {
  if (name.starts_with('.')) return false;
  if (!is_folder && (!file_names::is_weights(name) || file_names::as_shard(name))) return false;
  return name.find_first_of(digits) < (is_folder ? name.size() : name.rfind('.'));
}

auto merit(const Families::value_type& family) {
  const auto& [key, members] = family;
  const std::string& name = members.front().name;
  const bool says_so = !word_among(name, step_words).empty() || !word_among(name, checkpoint_words).empty();
  return std::tuple(members.size() > 1, says_so, key.second.empty(), members.size());
}

void put_in_order(std::vector<Candidate>& steps) {
  std::ranges::sort(steps, alignment::natural_less, &Candidate::name);
  // A loss may come before the step in a name. Beside an epoch, though, the step may start again from 0.
  const auto step_of = [](const Candidate& step) { return named_step(step.name); };
  const bool counts_epochs = !word_among(steps.front().name, "epoch ep").empty();
  if (!counts_epochs && std::ranges::all_of(steps, [&](const Candidate& step) { return step_of(step).has_value(); })) {
    std::ranges::stable_sort(steps, {}, step_of);
  }
}

// The number that `pick` finds in each name, if it finds one in all and they rise.
template <class Pick>
std::optional<std::vector<double>> rising(const std::vector<std::string>& names, Pick pick) {
  constexpr double largest_step = 1e15;
  std::vector<double> numbers;
  for (const std::string& name : names) {
    const std::optional<double> number = pick(name);
    if (!number || *number > largest_step || (!numbers.empty() && *number <= numbers.back())) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

RunFolder find_steps(const std::vector<Entry>& entries) {
  RunFolder folder;
  Families families;
  for (const Entry& entry : entries) {
    const std::string name = last_segment(entry.name);
    if (may_be_step(name, entry.is_folder)) {
      const std::string start = name.substr(0, name.find_first_of(digits));
      families[{start, word_among(name, companion_words)}].push_back({entry.name, name});
    } else {
      folder.left_out.push_back(name);
    }
  }
  if (const auto best = std::ranges::max_element(families, {}, merit); best != families.end()) {
    put_in_order(best->second);
    for (const Candidate& step : best->second) folder.steps.push_back(step.address);
    families.erase(best);
  }
  for (const auto& [key, members] : families) {
    for (const Candidate& member : members) folder.left_out.push_back(member.name);
  }
  std::ranges::sort(folder.left_out, alignment::natural_less);
  return folder;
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

std::vector<double> step_numbers(const std::vector<std::string>& names) {
  if (const auto steps = rising(names, named_step)) return *steps;
  for (std::size_t place = 0; place < tokens_of(names.front()).size(); ++place) {
    const auto number_at_place = [place](const std::string& name) {
      const std::vector<Token> tokens = tokens_of(name);
      return place < tokens.size() ? tokens[place].number : std::nullopt;
    };
    if (const auto steps = rising(names, number_at_place)) return *steps;
  }
  std::vector<double> positions(names.size());
  std::iota(positions.begin(), positions.end(), 0.0);
  return positions;
}

}  // namespace lens::drift
