#include "rules/expression.hpp"

#include <muParser.h>

#include <array>
#include <cctype>
#include <cfenv>
#include <cmath>

#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::array<std::string_view, 16> functions{"fallback", "abs", "min",   "max",   "sqrt", "exp",
                                                     "ln",       "log", "log2",  "log10", "sign", "rint",
                                                     "sum",      "avg", "floor", "ceil"};

constexpr std::size_t max_length = 4000;

bool is_word_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Compiles a part of an expression by itself, and gives the place of its value.
using Isolate = std::function<double*(const Text& part)>;

// Replaces each variable by a numbered one, and refuses what muParser would accept with another meaning.
class Rewriter {
 public:
  Rewriter(const Text& source, const Expression::Resolve& resolve, const Isolate& isolate)
      : source_(source), resolve_(resolve), isolate_(isolate), rest_(source.value) {
    while (skip_spaces(), !rest_.empty()) {
      const char next = rest_.front();
      if (std::isdigit(static_cast<unsigned char>(next)) != 0 || next == '.') {
        text += take_number();
      } else if (is_word_letter(next)) {
        add_word(take_word());
      } else {
        add_operator();
      }
    }
  }

  std::string text;
  std::vector<double*> variables;
  std::vector<const double*> required;  // those that are not in the first argument of fallback()

 private:
  // muParser wants no space between a function and its bracket, and needs one between two words.
  void skip_spaces() {
    const std::size_t count = std::min(rest_.find_first_not_of(" \t\n"), rest_.size());
    rest_.remove_prefix(count);
    if (count > 0 && !rest_.starts_with('(') && !text.empty() && !rest_.empty()) text += ' ';
  }

  std::string take(std::size_t length) {
    std::string token(rest_.substr(0, length));
    rest_.remove_prefix(token.size());
    return token;
  }

  std::string take_word() { return take(std::find_if_not(rest_.begin(), rest_.end(), is_word_letter) - rest_.begin()); }

  std::string take_number() {
    std::size_t end = 1;
    const auto is_exponent_sign = [&] {
      return (rest_[end] == '-' || rest_[end] == '+') && (rest_[end - 1] | 0x20) == 'e';
    };
    while (end < rest_.size() && (is_word_letter(rest_[end]) || rest_[end] == '.' || is_exponent_sign())) ++end;
    return take(end);
  }

  void add_word(const std::string& word) {
    for (auto [typed, meant] : {std::pair{"and", "&&"}, std::pair{"or", "||"}, std::pair{"not", "!(...)"}}) {
      if (word == typed) throw source_.origin.error(fmt::format("write '{}' instead of '{}'.", meant, typed));
    }
    const std::size_t after = rest_.find_first_not_of(' ');
    const bool is_call = after != std::string_view::npos && rest_[after] == '(';
    if (word == "true" || word == "false") {
      text += word == "true" ? "1" : "0";
    } else if (is_call && contains(functions, word)) {
      text += word;
      if (word == "fallback") add_optional_argument();
    } else {
      add_variable(resolve_(word, is_call ? take_argument(word) : ""));
      required.push_back(variables.back());
    }
  }

  void add_variable(double* place) {
    text += fmt::format("v{}", variables.size());
    variables.push_back(place);
  }

  // By itself, because a comparison or max() within it would hide that it is undefined.
  void add_optional_argument() {
    skip_spaces();
    add_operator();
    std::size_t end = 0;
    for (int depth = 0; end < rest_.size() && (depth > 0 || (rest_[end] != ',' && rest_[end] != ')')); ++end) {
      depth += rest_[end] == '(' ? 1 : rest_[end] == ')' ? -1 : 0;
    }
    add_variable(isolate_({take(end), source_.origin}));
  }

  std::string take_argument(const std::string& function) {
    const std::string call = take(std::min(rest_.find(')'), rest_.size()) + 1);
    std::string name = call.substr(call.find('(') + 1);
    const bool is_closed = name.ends_with(')');
    std::erase_if(name, [](char c) { return c == ' ' || c == ')'; });
    if (!is_closed || name.empty() || !std::all_of(name.begin(), name.end(), is_word_letter)) {
      throw source_.origin.error(
          fmt::format("'{}' is not a function of numbers. A statistic over peers takes one metric, as "
                      "in role_median(std); the functions are {}.",
                      function, joined(std::vector<std::string>(functions.begin(), functions.end()), ", ")));
    }
    return name;
  }

  void add_operator() {
    constexpr std::array<std::string_view, 6> pairs{"<=", ">=", "==", "!=", "&&", "||"};
    const std::string token = take(contains(pairs, rest_.substr(0, 2)) ? 2 : 1);
    if (token == "=") throw source_.origin.error("'=' is not a comparison. Write '==', '<=' or '>='.");
    if (token == "," && compared_.size() == 1)
      throw source_.origin.error("unexpected ','. Write decimals with a point.");
    if (token == "(") {
      compared_.push_back(false);
    } else if (token == ")" && compared_.size() > 1) {
      compared_.pop_back();
    } else if (token[0] == '<' || token[0] == '>' || token.ends_with('=')) {
      // "0 < x < 1" would compare a truth value with 1.
      if (compared_.back())
        throw source_.origin.error("two comparisons follow each other. Join them with '&&', as in 'a < x && x < b'.");
      compared_.back() = true;
    } else if (std::string_view("&|?:,").find(token[0]) != std::string_view::npos) {
      compared_.back() = false;
    }
    text += token;
  }

  const Text& source_;
  const Expression::Resolve& resolve_;
  const Isolate& isolate_;
  std::string_view rest_;
  std::vector<bool> compared_{false};  // for each open bracket
};

std::string_view cause_of(const mu::ParserError& error) {
  switch (error.GetCode()) {
    case mu::ecUNEXPECTED_EOF:
    case mu::ecEMPTY_EXPRESSION: return "it ends too early";
    case mu::ecMISSING_PARENS:
    case mu::ecUNEXPECTED_PARENS: return "its brackets do not match, or an operator is missing beside one";
    case mu::ecUNEXPECTED_OPERATOR: return "an operator lacks a value beside it";
    case mu::ecUNEXPECTED_VAL:
    case mu::ecUNEXPECTED_VAR: return "two values have no operator between them";
    case mu::ecTOO_MANY_PARAMS:
    case mu::ecTOO_FEW_PARAMS: return "a function has the wrong number of arguments";
    default: return "part of it is neither a number, a name nor an operator";
  }
}

}  // namespace

struct Expression::Part {
  Expression expression;
  double value = 0;
};

Expression::Expression(const Text& source, const Resolve& resolve) {
  if (source.value.size() > max_length) {
    throw source.origin.error(
        fmt::format("the expression is longer than the limit of {} characters. Split it with 'let'.", max_length));
  }
  const Isolate isolate = [&](const Text& part) {
    return &parts_.emplace_back(std::make_unique<Part>(Part{{part, resolve}}))->value;
  };
  const Rewriter rewritten(source, resolve, isolate);
  variables_ = rewritten.required;
  // A parser is dear to build, and most placeholders of a message need none.
  if (rewritten.text == "v0") return;
  parser_ = std::make_unique<mu::Parser>();
  try {
    parser_->DefineFun(
        "floor", +[](double x) { return std::floor(x); });
    parser_->DefineFun(
        "fallback", +[](double x, double other) { return std::isnan(x) ? other : x; });
    parser_->DefineFun(
        "ceil", +[](double x) { return std::ceil(x); });
    parser_->DefineInfixOprt(
        "!", +[](double x) { return x == 0 ? 1.0 : 0.0; });
    // It would rearrange the arithmetic, and a threshold could then be missed by a rounding.
    parser_->EnableOptimizer(false);
    for (std::size_t i = 0; i < rewritten.variables.size(); ++i)
      parser_->DefineVar(fmt::format("v{}", i), rewritten.variables[i]);
    parser_->SetExpr(rewritten.text);
    parser_->Eval();
  } catch (const mu::ParserError& error) {
    throw source.origin.error(
        fmt::format("cannot read '{}': {}. The operators are + - * / ^ < <= > >= == != && || ! and ?:.",
                    source.value.substr(0, 200), cause_of(error)));
  }
}

Expression::Expression(Expression&&) noexcept = default;
Expression::~Expression() = default;

double Expression::evaluate() const {
  if (std::any_of(variables_.begin(), variables_.end(), [](const double* value) { return std::isnan(*value); }))
    return NAN;
  const double value = evaluate_unchecked();
  return value == 0 && std::fetestexcept(FE_INVALID) != 0 ? NAN : value;
}

double Expression::evaluate_unchecked() const {
  for (const auto& part : parts_) part->value = part->expression.evaluate();
  // From here on, the flag tells of this expression's own steps.
  if (std::fetestexcept(FE_INVALID) != 0) std::feclearexcept(FE_INVALID);
  return parser_ ? parser_->Eval() : *variables_.front();
}

}  // namespace lens::core
