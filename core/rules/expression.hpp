// Arithmetic over named variables. Only expression.cpp touches muParser.
#pragma once

#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>

#include "config/origin.hpp"

namespace mu {
class Parser;
}

namespace lens::core {

// A named value in an expression.
struct Operand {
  double value = 0;
};

class Expression {
 public:
  // Gives a variable, which must stay where it is, or throws. For a statistic over peers such as `role_median(std)`,
  // `argument` is the metric.
  using Resolve = std::function<Operand*(const std::string& name, const std::string& argument)>;

  Expression(const Text& source, const Resolve& resolve);
  Expression(Expression&&) noexcept;
  ~Expression();

  // NaN stands for undefined, and spreads to all that depends on it: `true || NaN` is true, and `false || NaN` is NaN.
  // `refresh(Operand&)` is called before a variable is read. Of `a && b`, `b` is not read if `a` is false.
  template <class Refresh>
  [[nodiscard]] double evaluate(Refresh refresh) const {
    bool is_defined = true;
    for (Clause& clause : clauses_) {
      // Most clauses read the same values for one tensor as for the last.
      std::uint64_t changes = 0;
      for (auto& [operand, last] : clause.operands) {
        refresh(*operand);
        changes |= std::exchange(last, std::bit_cast<std::uint64_t>(operand->value)) ^
                   std::bit_cast<std::uint64_t>(operand->value);
      }
      if (changes != 0 || !clause.result) clause.result = compute(clause);
      if (clauses_.size() == 1) return *clause.result;
      if (*clause.result == 0) return 0;
      is_defined &= !std::isnan(*clause.result);
    }
    return is_defined ? 1 : NAN;
  }
  [[nodiscard]] double evaluate() const {
    return evaluate([](Operand& /*current*/) {});
  }

  [[nodiscard]] const std::vector<Operand*>& variables() const { return variables_; }
  [[nodiscard]] bool is_one_variable() const { return clauses_.size() == 1 && clauses_.front().is_one_variable; }

 private:
  // One of the parts that `&&` joins, or else the whole.
  struct Clause {
    std::string text;
    std::vector<std::pair<Operand*, std::uint64_t>> operands;  // with their bits when it was last computed
    bool is_one_variable = false;
    std::optional<double> result;
    std::unique_ptr<mu::Parser> parser;  // It is dear to build, and most are never needed.
  };

  void add_clause(std::string_view text);
  [[nodiscard]] std::unique_ptr<mu::Parser> parse(const std::string& text) const;
  double compute(Clause& clause) const;

  Text source_;
  std::vector<Operand*> variables_;
  mutable std::vector<Clause> clauses_;
};

}  // namespace lens::core
