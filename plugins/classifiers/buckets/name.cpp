#include "name.hpp"

#include <algorithm>
#include <lens/text.hpp>

#include "lib/numbering/numbering.hpp"

namespace lens::buckets {
namespace {

using numbering::is_digit;

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool in_word(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }

bool word_ends_before(std::string_view text, std::size_t i) {
  if (i == text.size() || !in_word(text[i]) || is_digit(text[i - 1]) != is_digit(text[i])) return true;
  // The second case is the N of RMSNorm.
  return is_upper(text[i]) && (is_lower(text[i - 1]) || (i + 1 < text.size() && is_lower(text[i + 1])));
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t begin = end++;
    if (!in_word(text[begin])) continue;
    while (!word_ends_before(text, end)) ++end;
    words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

// The words so far, spelled as the vocabulary spells them.
class Phrase {
 public:
  void append(std::string_view word) {
    if (!starts_.empty()) text_ += '_';
    starts_.push_back(text_.size());
    text_ += lowered(word);
  }

  [[nodiscard]] Senses ending() const {
    Senses senses;
    for (std::size_t count = 1; count <= std::min(max_phrase_words, starts_.size()); ++count) {
      senses.add(senses_of(std::string_view(text_).substr(starts_[starts_.size() - count])));
    }
    return senses;
  }

  [[nodiscard]] Senses whole() const { return senses_of(text_); }

 private:
  std::string text_ = "=";
  std::vector<std::size_t> starts_;
};

Segment read_segment(std::string_view text) {
  Segment segment{text, {}, {}, {}};
  Phrase phrase;
  Senses previous;
  Senses whole;
  const std::vector<std::string_view> words = words_of(text);
  for (const std::string_view word : words) {
    phrase.append(word);
    Senses senses = phrase.ending();
    segment.senses.add(senses);
    if (is_digit(word.front())) {
      segment.numbers.push_back({word, previous});
      senses.add(Sense::number);
    } else {
      segment.ending = senses;
      whole = words.size() <= 2 * max_phrase_words ? phrase.whole() : Senses{};
    }
    previous = senses;
  }
  segment.senses.add(whole);
  segment.ending.add(whole);
  if (words.size() == 1 && segment.numbers.size() == 1) segment.senses.add(Sense::number);
  return segment;
}

}  // namespace

std::vector<const Segment*> NameReader::read(std::string_view name) {
  std::size_t count = 0;
  for (std::size_t begin = 0, end = 0; end <= name.size(); ++end) {
    if (end < name.size() && name[end] != '.' && name[end] != '/') continue;
    const std::string_view text = name.substr(begin, end - begin);
    // Neighbouring names mostly agree, which saves the look-up.
    if (count == last_path_.size()) last_path_.push_back(&segment(text));
    if (last_path_[count]->text != text) last_path_[count] = &segment(text);
    ++count;
    begin = end + 1;
  }
  last_path_.resize(count);
  return last_path_;
}

const Segment& NameReader::segment(std::string_view text) {
  const auto [entry, is_new] = segments_.try_emplace(text);
  if (is_new) entry->second = read_segment(text);
  return entry->second;
}

}  // namespace lens::buckets
