#include "rules/expression.hpp"

#include <muParser.h>

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::array<std::string_view, 16> functions{"fallback", "abs", "min",   "max",   "sqrt", "exp",
                                                     "ln",       "log", "log2",  "log10", "sign", "rint",
                                                     "sum",      "avg", "floor", "ceil"};

constexpr std::size_t max_length = 4000;

bool is_word_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

Error unreadable(const Text& source, std::string_view cause) {
  return source.origin.error(
      fmt::format("cannot read '{}': {}. The operators are + - * / ^ < <= > >= == != && || ! and ?:.",
                  source.value.substr(0, 200), cause));
}

// Replaces each variable by a numbered one, and refuses what muParser would accept with another meaning. muParser's own
// logic takes NaN for true or false, so `<` becomes `$<`, and `a ? b : c` becomes `choose(a, b, c)`.
class Rewriter {
 public:
  Rewriter(const Text& source, const Expression::Resolve& resolve)
      : source_(source), resolve_(resolve), rest_(source.value) {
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
    end_choices();
  }

  std::string text;
  std::vector<Operand*> variables;

 private:
  // The whole, a bracket, or a branch of `?:`.
  struct Level {
    char opener;
    std::size_t start;  // in `text`, of the operand that a '?' would take for its condition
    bool has_comparison = false;
  };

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

  // The names of metadata have dots between their words.
  std::string take_word() {
    const auto is_letter_at = [&](std::size_t at) { return at < rest_.size() && is_word_letter(rest_[at]); };
    std::size_t end = 0;
    while (is_letter_at(end) || (is_letter_at(end + 1) && rest_[end] == '.')) ++end;
    return take(end);
  }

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
    } else {
      text += fmt::format("v{}", variables.size());
      variables.push_back(resolve_(word, is_call ? take_argument(word) : ""));
    }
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

  void end_choices() {
    for (; levels_.back().opener == ':'; levels_.pop_back()) text += ')';
  }

  void add_operator() {
    constexpr std::array<std::string_view, 6> pairs{"<=", ">=", "==", "!=", "&&", "||"};
    const std::string token = take(contains(pairs, rest_.substr(0, 2)) ? 2 : 1);
    if (token == "=") throw source_.origin.error("'=' is not a comparison. Write '==', '<=' or '>='.");
    if (token == "$") throw unreadable(source_, "'$' is no operator");
    if (token == "," || token == ")" || token == ":") {
      end_choices();
      if ((token == ":") != (levels_.back().opener == '?')) throw unreadable(source_, "its '?' and ':' do not pair up");
    }
    if (token == "," && levels_.size() == 1) throw source_.origin.error("unexpected ','. Write decimals with a point.");
    if (token == "?") text.insert(levels_.back().start, "choose(");
    if (token[0] == '<' || token[0] == '>' || token.ends_with('=')) {
      // "0 < x < 1" would compare a truth value with 1.
      if (std::exchange(levels_.back().has_comparison, true))
        throw source_.origin.error("two comparisons follow each other. Join them with '&&', as in 'a < x && x < b'.");
      text += '$';
    } else if (token == "&&" || token == "||") {
      levels_.back().has_comparison = false;
      text += '$';
    }
    text += token == "?" || token == ":" ? "," : token;
    if (token == "(" || token == "?") levels_.push_back({token[0], text.size()});
    if (token == "," || token == ":") levels_.back() = {token == ":" ? ':' : '(', text.size()};
    if (token == ")" && levels_.size() > 1) levels_.pop_back();
  }

  const Text& source_;
  const Expression::Resolve& resolve_;
  std::string_view rest_;
  std::vector<Level> levels_{{'(', 0}};
};

// Of rewritten text, in which only `||` binds more loosely than `&&`.
std::vector<std::string_view> clauses_of(std::string_view text) {
  constexpr std::string_view conjunction = "$&&";
  std::vector<std::string_view> clauses;
  std::size_t start = 0;
  const auto add = [&](std::size_t end) {
    std::string_view clause = text.substr(start, end - start);
    if (clause.starts_with(' ')) clause.remove_prefix(1);
    if (clause.ends_with(' ')) clause.remove_suffix(1);
    clauses.push_back(clause);
    start = end + conjunction.size();
  };
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    depth += (text[at] == '(') - (text[at] == ')');
    if (depth == 0 && text.substr(at).starts_with("$||")) return {text};
    if (depth == 0 && text.substr(at).starts_with(conjunction)) add(at);
  }
  add(text.size());
  return clauses;
}

bool is_true(double x) { return x != 0 && !std::isnan(x); }

template <class Comparison>
double compared(double a, double b) {
  return std::isunordered(a, b) ? double{NAN} : Comparison()(a, b);
}

template <class Order>
double first_by(const double* values, int count) {
  const std::span all(values, static_cast<std::size_t>(count));
  return std::ranges::any_of(all, [](double x) { return std::isnan(x); }) ? NAN : std::ranges::min(all, Order());
}

double negated(double x) { return std::isnan(x) ? x : x == 0; }
double either(double a, double b) { return is_true(a) || is_true(b) ? 1 : a == 0 && b == 0 ? 0 : NAN; }
double both(double a, double b) { return negated(either(negated(a), negated(b))); }
double chosen(double condition, double a, double b) {
  return is_true(condition) || a == b ? a : condition == 0 ? b : NAN;
}

void define_operations(mu::Parser& parser) {
  parser.DefineOprt("$<", compared<std::less<>>, mu::prCMP);
  parser.DefineOprt("$<=", compared<std::less_equal<>>, mu::prCMP);
  parser.DefineOprt("$>", compared<std::greater<>>, mu::prCMP);
  parser.DefineOprt("$>=", compared<std::greater_equal<>>, mu::prCMP);
  parser.DefineOprt("$==", compared<std::equal_to<>>, mu::prCMP);
  parser.DefineOprt("$!=", compared<std::not_equal_to<>>, mu::prCMP);
  parser.DefineOprt("$&&", both, mu::prLAND);
  parser.DefineOprt("$||", either, mu::prLOR);
  parser.DefineInfixOprt("!", negated);
  parser.DefineFun("choose", chosen);
  parser.DefineFun("min", first_by<std::less<>>);
  parser.DefineFun("max", first_by<std::greater<>>);
  parser.DefineFun(
      "sign", +[](double x) { return x > 0   ? 1
                                     : x < 0 ? -1
                                             : x; });
  parser.DefineFun(
      "floor", +[](double x) { return std::floor(x); });
  parser.DefineFun(
      "ceil", +[](double x) { return std::ceil(x); });
  parser.DefineFun(
      "fallback", +[](double x, double other) { return std::isnan(x) ? other : x; });
}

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

Expression::Expression(const Text& source, const Resolve& resolve) : source_(source) {
  if (source.value.size() > max_length) {
    throw source.origin.error(
        fmt::format("the expression is longer than the limit of {} characters. Split it with 'let'.", max_length));
  }
  const Rewriter rewritten(source, resolve);
  variables_ = rewritten.variables;
  for (const std::string_view clause : clauses_of(rewritten.text)) add_clause(clause);
  // A mistake of the user's shows before any weight is read.
  if (!source.origin.is_bundled() && !is_one_variable()) static_cast<void>(parse(rewritten.text));
}

Expression::Expression(Expression&&) noexcept = default;
Expression::~Expression() = default;

void Expression::add_clause(std::string_view text) {
  Clause& clause = clauses_.emplace_back();
  clause.text = text;
  for (std::size_t at = text.find('v'); at != text.npos; at = text.find('v', at + 1)) {
    std::size_t number = 0;
    if (std::from_chars(&text[at] + 1, text.data() + text.size(), number).ec != std::errc() ||
        number >= variables_.size())
      continue;
    if (!contains(clause.operands, variables_[number], &std::pair<Operand*, std::uint64_t>::first))
      clause.operands.emplace_back(variables_[number], 0);
    clause.is_one_variable = text == fmt::format("v{}", number);
  }
}

std::unique_ptr<mu::Parser> Expression::parse(const std::string& text) const {
  auto parser = std::make_unique<mu::Parser>();
  try {
    define_operations(*parser);
    // It would rearrange the arithmetic, and a threshold could then be missed by a rounding.
    parser->EnableOptimizer(false);
    for (std::size_t i = 0; i < variables_.size(); ++i) parser->DefineVar(fmt::format("v{}", i), &variables_[i]->value);
    parser->SetExpr(text);
    parser->Eval();
  } catch (const mu::ParserError& error) {
    throw unreadable(source_, cause_of(error));
  }
  return parser;
}

double Expression::compute(Clause& clause) const {
  if (clause.is_one_variable) return clause.operands.front().first->value;
  if (!clause.parser) clause.parser = parse(clause.text);
  return clause.parser->Eval();
}

}  // namespace lens::core
