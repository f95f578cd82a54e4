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

  // NaN if any variable in it is undefined, or if it is false only because some step was not a number, as 0 / 0 is not.
  [[nodiscard]] double evaluate() const;
  // Whatever the arithmetic gives, for choosing among variables of which some are undefined.
  [[nodiscard]] double evaluate_unchecked() const;

  [[nodiscard]] const std::vector<const double*>& variables() const { return variables_; }
  [[nodiscard]] bool is_one_variable() const { return parser_ == nullptr; }

 private:
  struct Part;

  std::vector<std::unique_ptr<Part>> parts_;  // the first arguments of fallback()
  std::vector<const double*> variables_;
  std::unique_ptr<mu::Parser> parser_;
};

}  // namespace lens::core
