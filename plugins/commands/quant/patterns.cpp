#include "patterns.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <span>

namespace lens::quant {
namespace {

constexpr std::size_t max_segments = 32;  // of a name that a glob is grown from
constexpr std::size_t max_name_bytes = 512;
constexpr std::uint64_t max_matches = 4'000'000;
constexpr std::size_t suffix_bytes = 4;  // `norm`, `proj`, `attn`

using Segments = std::vector<std::string_view>;

Segments split(std::string_view name) {
  Segments segments;
  for (std::size_t dot = 0; dot != std::string_view::npos; name.remove_prefix(dot + 1)) {
    dot = name.find('.');
    segments.push_back(name.substr(0, dot));
  }
  return segments;
}

// One segment of a glob.
struct Term {
  enum class Kind { segments, suffix, prefix, literal };  // `*` is an empty suffix

  Kind kind;
  std::string_view text = {};

  [[nodiscard]] bool crosses() const { return kind == Kind::segments; }

  [[nodiscard]] bool matches(std::string_view segment) const {
    if (kind == Kind::literal) return segment == text;
    return kind == Kind::prefix ? segment.starts_with(text) : segment.ends_with(text);
  }

  [[nodiscard]] std::string spelling() const {
    if (kind == Kind::literal) return std::string(text);
    return crosses() ? "**" : kind == Kind::prefix ? std::string(text) + "*" : "*" + std::string(text);
  }
};

using Glob = std::vector<Term>;

bool matches(const Glob& glob, const Segments& name) {
  std::size_t term = 0;
  std::size_t after_cross = 0;  // where to go on if the last `**` has to take one more segment
  std::size_t crossed = 0;
  for (std::size_t segment = 0; segment < name.size();) {
    if (term < glob.size() && glob[term].crosses()) {
      after_cross = ++term;
      crossed = segment;
    } else if (term < glob.size() && glob[term].matches(name[segment])) {
      ++term;
      ++segment;
    } else if (after_cross > 0) {
      term = after_cross;
      segment = ++crossed;
    } else {
      return false;
    }
  }
  return std::ranges::all_of(std::span(glob).subspan(term), &Term::crosses);
}

std::string spelling_of(const Glob& glob) {
  std::string text;
  for (std::size_t i = 0; i < glob.size(); ++i) {
    if (i > 0 && glob[i].crosses() && glob[i - 1].crosses()) continue;
    text += (i > 0 ? "." : "") + glob[i].spelling();
  }
  return text;
}

bool is_number(std::string_view segment) { return segment.find_first_not_of("0123456789") == std::string_view::npos; }

// The terms that match a segment, from the widest to the segment itself.
std::vector<Term> terms_for(std::string_view segment) {
  using enum Term::Kind;
  std::vector<Term> terms{{segments}, {suffix}};
  const std::size_t digits = segment.find_last_not_of("0123456789") + 1;
  if (digits < segment.size()) {
    if (digits > 0) terms.push_back({prefix, segment.substr(0, digits)});
    terms.push_back({prefix, segment.substr(0, digits + 1)});
  } else {
    const std::size_t last_word = segment.rfind('_');
    const bool has_words = last_word != std::string_view::npos;
    if (segment.size() >= suffix_bytes) terms.push_back({suffix, segment.substr(segment.size() - suffix_bytes)});
    if (has_words) terms.push_back({suffix, segment.substr(last_word)});
    if (has_words) terms.push_back({prefix, segment.substr(0, segment.find('_') + 1)});
  }
  terms.push_back({literal, segment});
  return terms;
}

std::set<std::string> families_of(const Names& names, std::size_t kept_numbers) {
  std::set<std::string> families;
  for (const std::string_view name : names) {
    std::string family;
    std::size_t numbers = 0;
    for (const std::string_view segment : split(name)) {
      family.append(is_number(segment) && numbers++ >= kept_numbers ? "*" : segment).append(".");
    }
    family.pop_back();
    families.insert(std::move(family));
  }
  return families;
}

class Search {
 public:
  Search(const Names& wanted, const Names& unwanted) {
    for (const std::string_view name : wanted) left_.push_back({name, split(name)});
    for (const std::string_view name : unwanted) unwanted_.push_back(split(name));
  }

  std::vector<std::string> run() {
    std::vector<Found> found;
    std::vector<std::string> literals;
    while (!left_.empty() && work_ < max_matches) {
      const Name seed = left_.back();
      if (seed.segments.size() > max_segments || seed.text.size() > max_name_bytes) {
        literals.emplace_back(seed.text);
        left_.pop_back();
      } else {
        found.push_back(take(widest_around(seed.segments)));
      }
    }
    for (const Name& name : left_) literals.emplace_back(name.text);
    std::ranges::reverse(found);
    std::ranges::stable_sort(found, std::greater(), [](const Found& one) { return one.names.size(); });
    std::vector<std::string> patterns = spell_needed(std::move(found));
    patterns.insert(patterns.end(), literals.begin(), literals.end());
    return patterns;
  }

 private:
  struct Name {
    std::string_view text;
    Segments segments;
  };

  struct Found {
    Glob glob;
    std::vector<Name> names;  // that no earlier glob matched
  };

  bool test(const Glob& glob, const Segments& name) {
    ++work_;
    return matches(glob, name);
  }

  bool is_safe(const Glob& glob) {
    const auto hit = std::ranges::find_if(unwanted_, [&](const Segments& name) { return test(glob, name); });
    if (hit == unwanted_.end()) return true;
    std::iter_swap(unwanted_.begin(), hit);  // it is likely to rule out the next glob too
    return false;
  }

  std::ptrdiff_t reach(const Glob& glob) {
    return std::ranges::count_if(left_, [&](const Name& name) { return test(glob, name.segments); });
  }

  Glob widened(const Segments& seed, const std::vector<std::size_t>& order) {
    Glob glob;
    for (const std::string_view segment : seed) glob.push_back({Term::Kind::literal, segment});
    for (const std::size_t position : order) {
      for (const Term& term : terms_for(seed[position])) {
        glob[position] = term;
        if (term.kind == Term::Kind::literal || is_safe(glob)) break;
      }
    }
    return glob;
  }

  // A class is usually set by roles or by layers, so both numbers and words get the first chance to widen.
  Glob widest_around(const Segments& seed) {
    std::vector<std::size_t> order(seed.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_partition(order.begin(), order.end(), [&](std::size_t position) { return is_number(seed[position]); });
    const Glob numbers_first = widened(seed, order);
    std::ranges::reverse(order);
    const Glob words_first = widened(seed, order);
    return tidied(narrowed(reach(numbers_first) >= reach(words_first) ? numbers_first : words_first, seed));
  }

  // Puts back whatever costs no name, which makes a glob say what its names have in common.
  Glob narrowed(Glob glob, const Segments& seed) {
    std::vector<const Segments*> reached;
    for (const Name& name : left_) {
      if (test(glob, name.segments)) reached.push_back(&name.segments);
    }
    for (std::size_t position = seed.size(); position-- > 0;) {
      const Term widest = glob[position];
      const std::vector<Term> terms = terms_for(seed[position]);
      const auto fits = [&](const Term& term) {
        glob[position] = term;
        return std::ranges::all_of(reached, [&](const Segments* name) { return test(glob, *name); }) && is_safe(glob);
      };
      if (std::none_of(terms.rbegin(), terms.rend(), fits)) glob[position] = widest;
    }
    return glob;
  }

  // `a.**` reads better than `a.**.*`.
  Glob tidied(const Glob& glob) {
    Glob tidy = glob;
    const auto is_any = [](const Term& term) { return term.kind == Term::Kind::suffix && term.text.empty(); };
    for (std::size_t i = 1; i < tidy.size(); ++i) {
      if (tidy[i - 1].crosses() && is_any(tidy[i])) tidy[i] = tidy[i - 1];
    }
    return is_safe(tidy) ? tidy : glob;
  }

  Found take(Glob glob) {
    const auto taken =
        std::stable_partition(left_.begin(), left_.end(), [&](const Name& name) { return !test(glob, name.segments); });
    Found found{std::move(glob), {std::make_move_iterator(taken), std::make_move_iterator(left_.end())}};
    left_.erase(taken, left_.end());
    return found;
  }

  // Leaves out each glob whose names the wider ones match too.
  std::vector<std::string> spell_needed(std::vector<Found> found) {
    std::vector<Glob> needed;
    const auto is_matched = [&](const Name& name) {
      return work_ < max_matches &&
             std::ranges::any_of(needed, [&](const Glob& glob) { return test(glob, name.segments); });
    };
    std::vector<std::string> patterns;
    for (Found& one : found) {
      if (std::ranges::all_of(one.names, is_matched)) continue;
      patterns.push_back(spelling_of(one.glob));
      needed.push_back(std::move(one.glob));
    }
    return patterns;
  }

  std::vector<Name> left_;
  std::vector<Segments> unwanted_;
  std::uint64_t work_ = 0;
};

}  // namespace

std::vector<std::string> infer_patterns(const Names& wanted, const Names& unwanted) {
  return wanted.empty() ? std::vector<std::string>() : Search(wanted, unwanted).run();
}

std::vector<std::string> guess_patterns(const Names& wanted, const Names& unwanted, std::size_t kept_numbers) {
  const std::set<std::string> ours = families_of(wanted, kept_numbers);
  const std::set<std::string> theirs = families_of(unwanted, kept_numbers);
  if (std::ranges::any_of(ours, [&](const std::string& family) { return theirs.contains(family); })) return {};
  return infer_patterns({ours.begin(), ours.end()}, {theirs.begin(), theirs.end()});
}

}  // namespace lens::quant
