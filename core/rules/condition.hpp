// One rule's expressions, compiled against the metrics that the analyzers declare.
#pragma once

#include <deque>

#include "catalog/metadata.hpp"
#include "config/config.hpp"
#include "rules/expression.hpp"
#include "rules/match.hpp"
#include "rules/peers.hpp"

namespace lens::core {

// What an expression can read besides the tensor itself.
struct Surroundings {
  Peers peers;
  const Metadata& metadata;
};

struct Evaluation {
  enum class Result { not_evaluated, passed, fired };

  Result result;
  Severity severity = Severity::error;
  std::string message = {};
  std::uint64_t element = unknown;
  Sizes sizes = {};
  bool needs_metadata = false;  // it would have been evaluated, if no metadata were undefined
};

// Whether an expression reads this word as something other than a metric.
bool is_reserved_name(std::string_view name);

class Condition {
 public:
  // Throws, with the place in the config, if an expression cannot be read or names something unknown.
  Condition(const Rule& rule, const std::vector<Metric>& metrics, const Registry& registry);
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;

  [[nodiscard]] const Rule& rule() const { return rule_; }
  // Positions among `metrics`.
  [[nodiscard]] const std::vector<std::size_t>& used_metrics() const { return used_metrics_; }
  // Those of them that come from whole-tensor analyzers.
  [[nodiscard]] const std::vector<const Metric*>& whole_metrics() const { return whole_metrics_; }
  [[nodiscard]] bool uses_metadata() const { return contains(variables_, true, &Variable::is_metadata); }
  // For a tensor that the rule applies to.
  Evaluation evaluate(const Tensor& tensor, const Terms& terms, Surroundings& around);
  // For the two functions below. It gives all that the rule reads the values of a tensor.
  void load(const Tensor& tensor, Surroundings& around);
  // The metadata that `when` reads, and that the tensor which was loaded last did not have.
  [[nodiscard]] std::vector<std::string> undefined_metadata() const;
  // Whether `when` reads metrics, and the tensor that was loaded last had none of them.
  [[nodiscard]] bool lacked_all_metrics() const;
  // For a rule that a plugin reports: its `size` on this tensor, or nothing if that is undefined.
  Sizes measure(const Tensor& tensor, Surroundings& around);

 private:
  struct Variable : Operand {
    explicit Variable(std::string called) : name(std::move(called)) {}

    std::string name;
    std::function<double(const Tensor&, Surroundings&)> load = nullptr;  // null for parameters and definitions
    std::size_t metric = SIZE_MAX;                                       // if it is one of the tensor itself
    std::size_t definition = SIZE_MAX;  // its place among the definitions, if it is one
    std::uint64_t turn = 0;             // in which its value was last brought up to date
    bool is_metric = false;
    bool is_metadata = false;
    bool is_used = false;
  };

  struct MessagePart {
    std::string text;
    std::optional<Expression> value = {};  // follows the text
    bool is_param = false;
  };

  using Message = std::vector<MessagePart>;

  Expression compile(const Text& source);
  Variable& resolve(const std::string& name, const std::string& argument, const Origin& origin);
  Variable* find(std::string_view name);
  [[nodiscard]] bool names_metadata(const std::string& name) const;
  std::size_t metric_named(const std::string& name, const Origin& origin, std::vector<std::string> others);
  Message compile_message(const Text& source);
  void add_default_message();
  void refuse_unused_definitions();

  void add_inputs(const Expression& expression);
  // Reads only what it takes to tell, which for a healthy tensor is little.
  double evaluate_lazily(const Expression& expression, const Tensor& tensor, Surroundings& around);
  double verdict();
  bool is_decided_by_metadata();
  // The sign of a change to the input that makes the finding worse, or 0 if either may.
  int worse_direction(Variable& input);
  [[nodiscard]] Sizes stated_size() const;
  Sizes sizes_of_inputs();
  [[nodiscard]] std::string message() const;

  const Rule& rule_;
  const std::vector<Metric>& metrics_;
  std::vector<std::size_t> used_metrics_;
  std::vector<const Metric*> whole_metrics_;
  const Registry& registry_;
  std::deque<Variable> variables_;  // the parameters come first
  std::vector<Variable*> params_;
  std::vector<std::pair<Variable*, Expression>> definitions_;
  std::optional<Expression> when_;
  std::vector<Variable*> inputs_;  // what `when` reads of a tensor, also through `let`
  std::uint64_t turn_ = 0;         // counts the tensors
  std::optional<Expression> at_;
  std::optional<Expression> size_;
  Message message_;
  std::vector<std::pair<Expression, Message>> remarks_;
};

}  // namespace lens::core
