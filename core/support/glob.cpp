#include "support/glob.hpp"

#include <re2/re2.h>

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

}  // namespace

Glob::Glob(std::string pattern) : pattern_(std::move(pattern)) {
  RE2::Options options(RE2::Latin1);  // Names need not be UTF-8.
  options.set_dot_nl(true);
  options.set_log_errors(false);
  regex_ = std::make_shared<const RE2>(to_regex(revealed(pattern_)), options);
  if (!regex_->ok()) throw usage_error(fmt::format("the glob '{:.60}...' is too long. Shorten it.", pattern_));
}

bool Glob::matches(std::string_view name) const {
  return RE2::FullMatch(re2::StringPiece(name.data(), name.size()), *regex_);
}

}  // namespace lens::core
