// Arithmetic over named variables. Only expression.cpp touches muParser.
#pragma once

#include <functional>
#include <memory>

#include "config/origin.hpp"

namespace mu {
class Parser;
}

namespace lens::core {

class Expression {
 public:
  // Gives the place of a variable, which must stay valid, or throws. For a statistic over peers such as
  // `role_median(std)`, `argument` is the metric.
  using Resolve = std::function<double*(const std::string& name, const std::string& argument)>;

  Expression(const Text& source, const Resolve& resolve);
  Expression(Expression&&) noexcept;
  ~Expression();

  // NaN stands for undefined, and spreads to all that depends on it: `true || NaN` is true, and `false || NaN` is NaN.
  [[nodiscard]] double evaluate() const;

  [[nodiscard]] const std::vector<const double*>& variables() const { return variables_; }
  [[nodiscard]] bool is_one_variable() const { return parser_ == nullptr; }

 private:
  std::vector<const double*> variables_;
  std::unique_ptr<mu::Parser> parser_;
};

}  // namespace lens::core
