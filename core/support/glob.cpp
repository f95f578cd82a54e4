#include "support/glob.hpp"

#include <re2/re2.h>

#include <mutex>
#include <optional>

#include "support/secrets.hpp"

namespace lens::core {
namespace {

std::string to_regex(std::string_view pattern) {
  std::string regex;
  for (bool starts_segment = true; !pattern.empty();) {
    std::size_t used = 1;
    if (pattern.starts_with("**.") && starts_segment) {
      regex += R"((?:.*\.)?)";
      used = 3;
    } else if (pattern == ".**") {
      regex += R"((?:\..*)?)";
      used = 3;
    } else if (pattern.starts_with("**")) {
      regex += ".*";
      used = 2;
    } else {
      regex += pattern.front() == '*' ? "[^.]*" : RE2::QuoteMeta(re2::StringPiece(pattern.data(), 1));
    }
    starts_segment = pattern[used - 1] == '.';
    pattern.remove_prefix(used);
  }
  return regex;
}

// The longest text that every name which matches contains. A dot beside `**` may be absent.
std::string required_text(std::string_view pattern) {
  std::string_view longest;
  for (std::size_t begin = 0, end = 0; begin < pattern.size(); begin = end + 1) {
    end = std::min(pattern.find_first_of("*.", begin), pattern.size());
    if (end - begin > longest.size()) longest = pattern.substr(begin, end - begin);
  }
  return std::string(longest);
}

}  // namespace

// Most names lack its required text, so most globs are never compiled.
struct Glob::Matcher {
  explicit Matcher(std::string plain) : pattern(std::move(plain)), required(required_text(pattern)) {}

  const RE2& compiled() {
    std::call_once(compiling, [this] {
      RE2::Options options(RE2::Latin1);  // Names need not be UTF-8.
      options.set_dot_nl(true);
      options.set_log_errors(false);
      regex.emplace(to_regex(pattern), options);
    });
    return regex.value();
  }

  std::string pattern;
  std::string required;
  std::once_flag compiling;
  std::optional<RE2> regex;
};

Glob::Glob(std::string pattern)
    : pattern_(std::move(pattern)), matcher_(std::make_shared<Matcher>(revealed(pattern_))) {
  constexpr std::size_t surely_short_bytes = 256;
  if (matcher_->pattern.size() > surely_short_bytes && !matcher_->compiled().ok())
    throw usage_error(fmt::format("the glob '{:.60}...' is too long. Shorten it.", pattern_));
}

bool Glob::matches(std::string_view name) const {
  return name.find(matcher_->required) != name.npos &&
         RE2::FullMatch(re2::StringPiece(name.data(), name.size()), matcher_->compiled());
}

}  // namespace lens::core
