#include "pattern.hpp"

#include <re2/re2.h>

namespace lens::alignment {

Pattern::Pattern(const ConfigNode& node) : expression_(std::make_shared<RE2>(node.text(), RE2::Quiet)) {
  if (!expression_->ok()) {
    throw node.error("'" + node.text() + "' is not a regular expression in RE2's syntax: " + expression_->error());
  }
}

std::string Pattern::read_replacement(const ConfigNode& node) const {
  std::string replacement = node.text();
  if (std::string fault; !expression_->CheckRewriteString(replacement, &fault)) {
    throw node.error("'" + replacement + "' cannot replace '" + expression_->pattern() + "'. " + fault);
  }
  return replacement;
}

bool Pattern::matches(const std::string& name) const { return RE2::PartialMatch(name, *expression_); }

std::string Pattern::replace(std::string name, const std::string& replacement) const {
  RE2::GlobalReplace(&name, *expression_, replacement);
  return name;
}

Rewrite Rewrite::read(const ConfigNode& entry) {
  entry.allow_keys("from to");
  const Pattern from(entry.require("from"));
  return {from, from.read_replacement(entry.require("to"))};
}

}  // namespace lens::alignment
