#include "fold.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>

#include "lib/alignment/names.hpp"

namespace lens::folding {
namespace {

constexpr std::size_t max_digits = 9;
constexpr std::size_t max_numbers = 6;  // in one name

// Text and numbers in turn, beginning and ending with text.
using Parts = std::vector<std::string>;

bool is_number(std::string_view word) {
  return !word.empty() && word.size() <= max_digits && word.find_first_not_of("0123456789") == std::string_view::npos &&
         (word[0] != '0' || word.size() == 1);
}

Parts parts_of(std::string_view name) {
  Parts parts(1);
  while (!name.empty()) {
    const std::string_view word = name.substr(0, name.find_first_of("._/"));
    if (is_number(word) && parts.size() / 2 < max_numbers) {
      parts.emplace_back(word);
      parts.emplace_back();
    } else {
      parts.back() += word;
    }
    parts.back() += name.substr(word.size(), 1);
    name.remove_prefix(std::min(word.size() + 1, name.size()));
  }
  return parts;
}

using Positions = std::vector<std::size_t>;

struct Member {
  std::uint64_t number;
  const Positions* positions;
};

// Takes up to `max_ranges` runs of numbers from the front.
Folded take_ranges(std::span<const Member>& members, std::size_t max_ranges) {
  Folded folded{"", 0};
  for (std::size_t range = 0; range < max_ranges && !members.empty(); ++range) {
    std::size_t length = 1;
    while (length < members.size() && members[length].number == members[0].number + length) ++length;
    folded.text += (range > 0 ? "," : "") + std::to_string(members[0].number);
    if (length > 1) folded.text += "-" + std::to_string(members[length - 1].number);
    for (const Member& member : members.first(length))
      folded.positions.insert(folded.positions.end(), member.positions->begin(), member.positions->end());
    members = members.subspan(length);
  }
  if (!is_number(folded.text)) folded.text = "[" + folded.text + "]";
  return folded;
}

// Merges the names that differ only in the number at `position`.
std::map<Parts, Positions> fold_at(const std::map<Parts, Positions>& names, std::size_t position,
                                   std::size_t max_ranges) {
  std::map<Parts, Positions> folded;
  std::map<Parts, std::vector<Member>> siblings;
  for (const auto& [parts, positions] : names) {
    if (position >= parts.size()) {
      folded[parts] = positions;
      continue;
    }
    Parts rest = parts;
    rest[position].clear();
    siblings[rest].push_back({std::stoull(parts[position]), &positions});
  }
  for (auto& [rest, members] : siblings) {
    std::ranges::sort(members, {}, &Member::number);
    for (std::span<const Member> left = members; !left.empty();) {
      Folded ranges = take_ranges(left, max_ranges);
      Parts parts = rest;
      parts[position] = ranges.text;
      folded[parts] = std::move(ranges.positions);
    }
  }
  return folded;
}

}  // namespace

bool comes_before(const Folded& a, const Folded& b) {
  const auto unbracketed = [](std::string text) {
    std::erase(text, '[');
    return text;
  };
  return alignment::natural_less(unbracketed(a.text), unbracketed(b.text));
}

std::vector<Folded> fold(const std::vector<std::string>& names, std::size_t max_ranges) {
  std::map<Parts, Positions> folded;
  std::size_t numbers = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    Parts parts = parts_of(names[i]);
    numbers = std::max(numbers, parts.size() / 2);
    folded[std::move(parts)].push_back(i);
  }
  while (numbers-- > 0) folded = fold_at(folded, 2 * numbers + 1, max_ranges);

  std::vector<Folded> lines;
  for (auto& [parts, positions] : folded) {
    lines.push_back({"", positions.size(), std::move(positions)});
    for (const std::string& part : parts) lines.back().text += part;
  }
  std::ranges::sort(lines, comes_before);
  return lines;
}

std::string family_of(std::string_view name) {
  const Parts parts = parts_of(name);
  std::string family = parts[0];
  for (std::size_t i = 2; i < parts.size(); i += 2) family += "*" + parts[i];
  return family;
}

}  // namespace lens::folding
