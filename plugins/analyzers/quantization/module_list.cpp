#include "module_list.hpp"

#include <lens/sdk/tensor.hpp>

#include "lib/numbering/numbering.hpp"

namespace lens::quantization {
namespace {

constexpr std::size_t max_module_bytes = 256;
constexpr std::size_t max_segments = 16;
constexpr std::size_t max_expression_bytes = 1 << 16;

std::shared_ptr<const RE2> compiled(const std::string& expression) {
  return std::make_shared<const RE2>(expression, RE2::Quiet);
}

std::string from_wildcards(std::string_view entry) {
  std::string expression = RE2::QuoteMeta({entry.data(), entry.size()});
  RE2::GlobalReplace(&expression, R"(\\\*)", ".*");
  return expression;
}

void add_alternative(std::string& expressions, const std::string& one) {
  expressions.append(expressions.empty() ? "(?:" : "|(?:").append(one).append(")");
}

bool is_found(const std::shared_ptr<const RE2>& expression, std::string_view text, Budget& budget) {
  if (!expression) return false;
  budget.steps -= expression->ProgramSize() * static_cast<std::int64_t>(text.size());
  return RE2::PartialMatch({text.data(), text.size()}, *expression);
}

}  // namespace

std::string bare_name(std::string_view module) {
  std::string bare;
  while (!module.empty()) {
    const std::string_view segment = module.substr(0, module.find('.'));
    module.remove_prefix(std::min(segment.size() + 1, module.size()));
    if (!has_word("model language_model transformer backbone", segment))
      bare.append(bare.empty() ? "" : ".").append(segment);
  }
  return bare;
}

void ModuleList::add(std::string_view entry, Syntax syntax) {
  if (entry.empty()) return;
  is_empty_ = false;
  is_unreadable_ |= entry.size() + sure_text_.size() + loose_text_.size() > max_expression_bytes;
  if (is_unreadable_) return;
  if (syntax == Syntax::regex || entry.starts_with("re:")) {
    const std::string expression(entry.substr(syntax == Syntax::regex ? 0 : 3));
    if (syntax == Syntax::regex || syntax == Syntax::prefixed) add_alternative(sure_text_, "^(?:" + expression + ")");
    add_alternative(loose_text_, expression);
  } else if (entry.find_first_of("*+?^$|\\([{") != std::string_view::npos) {
    if (syntax == Syntax::wildcards) add_alternative(sure_text_, "^" + from_wildcards(entry) + "$");
    add_alternative(loose_text_, from_wildcards(bare_name(entry)));
    // One that starts with `*` is no regular expression.
    if (syntax == Syntax::wildcards || entry.starts_with('*')) return;
    if (syntax == Syntax::transformers) add_alternative(sure_text_, "^(?:" + std::string(entry) + R"()(?:\.|$))");
    add_alternative(loose_text_, std::string(entry));
  } else {
    if (entry.ends_with(".weight")) {
      entry.remove_suffix(7);
    } else {
      (syntax == Syntax::transformers ? relatives_ : names_).emplace(entry.substr(0, entry.find_last_not_of('.') + 1));
    }
    // Lists of thousands name single layers. The few other entries may stand anywhere in a name.
    std::string bare = bare_name(entry);
    const bool is_numbered = numbering::without_numbers("." + bare + ".").find(".*.") != std::string::npos;
    if (is_numbered)
      numbered_.insert(std::move(bare));
    else
      add_alternative(loose_text_, RE2::QuoteMeta(bare));
  }
}

void ModuleList::compile() {
  if (!sure_text_.empty()) sure_ = compiled(sure_text_);
  if (!loose_text_.empty()) loose_ = compiled("(?m)" + loose_text_);
  // RE2 has no lookaround, which Python has.
  is_unreadable_ |= (sure_ && !sure_->ok()) || (loose_ && !loose_->ok());
}

Match ModuleList::match(std::string_view module, Budget& budget) const {
  if (is_empty_) return Match::no;
  if (is_unreadable_ || budget.steps < 0 || module.size() > max_module_bytes ||
      static_cast<std::size_t>(std::ranges::count(module, '.')) >= max_segments) {
    budget.was_short = true;
    return Match::maybe;
  }
  if (has_name_of(module) || is_found(sure_, module, budget)) return Match::yes;
  const std::string bare = bare_name(module);
  // An expression may be written for the name that the module has once it is loaded.
  const std::string names = std::string(module) + "\n" + bare + "\nmodel." + bare + "\nmodel.language_model." + bare +
                            "\nlanguage_model.model." + bare;
  return has_stretch_of(bare) || is_found(loose_, names, budget) ? Match::maybe : Match::no;
}

bool ModuleList::has_name_of(std::string_view module) const {
  for (std::size_t dot = module.find('.'); dot != std::string_view::npos; dot = module.find('.', dot + 1)) {
    if (relatives_.contains(module.substr(0, dot)) || relatives_.contains(module.substr(dot + 1))) return true;
  }
  return names_.contains(module) || relatives_.contains(module);
}

bool ModuleList::has_stretch_of(std::string_view bare) const {
  for (; !numbered_.empty() && !bare.empty(); bare.remove_prefix(std::min(bare.find('.'), bare.size() - 1) + 1)) {
    for (std::size_t end = 1; end <= bare.size(); ++end) {
      if ((end == bare.size() || bare[end] == '.') && numbered_.contains(bare.substr(0, end))) return true;
    }
  }
  return false;
}

}  // namespace lens::quantization
