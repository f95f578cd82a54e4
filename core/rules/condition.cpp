#include "rules/condition.hpp"

#include <array>
#include <cfloat>
#include <cmath>

#include <lens/sdk/tensor.hpp>

#include "support/text.hpp"

namespace lens::core {
namespace {

double rows_of(const Tensor& tensor) { return tensor.shape.empty() ? 1 : static_cast<double>(tensor.shape.front()); }

// What is known of a tensor without reading it.
struct Property {
  std::string_view name;
  double (*of)(const Tensor&);
};

constexpr std::array<Property, 8> properties{{
    {"numel", [](const Tensor& t) { return static_cast<double>(t.element_count); }},
    {"ndim", [](const Tensor& t) { return static_cast<double>(t.shape.size()); }},
    {"rows", rows_of},
    {"cols", [](const Tensor& t) { return static_cast<double>(t.element_count) / rows_of(t); }},
    {"bytes", [](const Tensor& t) { return static_cast<double>(t.stored_bytes()); }},
    {"layer", [](const Tensor& t) { return t.layer == unknown ? double{NAN} : static_cast<double>(t.layer); }},
    {"is_float", [](const Tensor& t) { return t.is_floating() ? 1.0 : 0.0; }},
    {"is_placeholder", [](const Tensor& t) { return t.state == TensorState::placeholder ? 1.0 : 0.0; }},
}};

// JSON has no infinity.
double finite_size(double size) { return std::clamp(size, -DBL_MAX, DBL_MAX); }

}  // namespace

bool is_reserved_name(std::string_view name) {
  return contains(properties, name, &Property::name) || PeerStatistic::named(name) ||
         has_word("true false and or not", name);
}

Condition::Condition(const Rule& rule, const std::vector<Metric>& metrics, const Registry& registry)
    : rule_(rule), metrics_(metrics), registry_(registry) {
  for (const Param& param : rule.params) params_.push_back(&variables_.emplace_back(param.name));
  for (const Definition& definition : rule.definitions) {
    Expression expression = compile(definition.expression);
    if (find(definition.name) != nullptr) {
      throw definition.expression.origin.error(
          fmt::format("the name '{}' is already in use. Choose another.", definition.name));
    }
    variables_.emplace_back(definition.name).definition = definitions_.size();
    definitions_.emplace_back(&variables_.back(), std::move(expression));
  }
  if (rule.size) size_.emplace(compile(*rule.size));
  if (!rule.when) return;
  add_inputs(when_.emplace(compile(*rule.when)));
  if (rule.at) at_.emplace(compile(*rule.at));
  if (rule.message) {
    message_ = compile_message(*rule.message);
  } else {
    add_default_message();
  }
  for (const Remark& remark : rule.remarks) remarks_.emplace_back(compile(remark.when), compile_message(remark.text));
  if (rule.enabled && !rule.when->origin.is_users()) refuse_unused_definitions();
}

// Whoever gives a `let` to a rule that they did not write means to change it, so one without effect is a mistake.
void Condition::refuse_unused_definitions() {
  for (const Definition& definition : rule_.definitions) {
    if (!definition.expression.origin.is_users() || find(definition.name)->is_used) continue;
    throw definition.expression.origin.error(
        fmt::format("the rule does not use '{}', so this 'let' would change nothing. Remove it, or give the rule a "
                    "'when' that uses it. `lens rules {}` shows the rule's expressions and parameters.",
                    definition.name, rule_.id));
  }
}

void Condition::add_inputs(const Expression& expression) {
  std::vector<Operand*> read = expression.variables();
  for (auto definition = definitions_.rbegin(); definition != definitions_.rend(); ++definition) {
    const std::vector<Operand*>& more = definition->second.variables();
    if (contains(read, definition->first)) read.insert(read.end(), more.begin(), more.end());
  }
  for (Variable& variable : variables_) {
    if (variable.load && contains(read, &variable)) inputs_.push_back(&variable);
  }
}

Expression Condition::compile(const Text& source) {
  return {source, [&](const std::string& name, const std::string& argument) {
            Variable& variable = resolve(name, argument, source.origin);
            variable.is_used = true;
            return &variable;
          }};
}

Condition::Variable* Condition::find(std::string_view name) {
  const auto found =
      std::find_if(variables_.begin(), variables_.end(), [&](const Variable& v) { return v.name == name; });
  return found == variables_.end() ? nullptr : &*found;
}

Condition::Variable& Condition::resolve(const std::string& name, const std::string& argument, const Origin& origin) {
  Variable variable(argument.empty() ? name : fmt::format("{}({})", name, argument));
  if (Variable* known = find(variable.name)) return *known;
  const std::optional<PeerStatistic> statistic = PeerStatistic::named(name);
  const auto* property =
      std::find_if(properties.begin(), properties.end(), [&](const Property& p) { return p.name == name; });
  if (!argument.empty()) {
    if (!statistic)
      throw origin.error(fmt::format("unknown function '{}'.{}", name, suggestion(name, PeerStatistic::names())));
    variable.load = [statistic, metric = metric_named(argument, origin, {})](const Tensor& tensor,
                                                                             Surroundings& around) {
      return around.peers.value(*statistic, metric, tensor);
    };
  } else if (statistic) {
    throw origin.error(fmt::format("'{0}' needs a metric. Write it like {0}(std).", name));
  } else if (property != properties.end()) {
    variable.load = [property](const Tensor& tensor, Surroundings&) { return property->of(tensor); };
  } else if (names_metadata(name)) {
    variable.is_metadata = true;
    variable.load = [name](const Tensor& tensor, Surroundings& around) { return around.metadata.number(name, tensor); };
  } else {
    std::vector<std::string> others = plain_metadata_names();
    for (const Variable& other : variables_) {
      if (!other.load) others.push_back(other.name);
    }
    for (const Property& other : properties) others.emplace_back(other.name);
    variable.metric = metric_named(name, origin, others);
    variable.load = [metric = variable.metric](const Tensor& tensor, Surroundings&) { return tensor.metrics[metric]; };
  }
  variable.is_metric = property == properties.end() && !variable.is_metadata;
  return variables_.emplace_back(std::move(variable));
}

// `std.max` and `stats.std` are mistaken metrics.
bool Condition::names_metadata(const std::string& name) const {
  const std::string first = name.substr(0, name.find('.'));
  if (first == name && !contains(plain_metadata_names(), name)) return false;
  return !position_of(metrics_, first) && std::ranges::none_of(registry_.analyzers(), [&](const AnalyzerOffer* offer) {
    return std::ranges::any_of(metrics_of(offer->table), [&](const Metric& metric) {
      return name == metric.name || name == metric.analyzer + '.' + metric.name;
    });
  });
}

std::size_t Condition::metric_named(const std::string& name, const Origin& origin, std::vector<std::string> others) {
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (metrics_[i].name != name) continue;
    if (metrics_[i].is_of_whole_tensors()) whole_metrics_.push_back(&metrics_[i]);
    return used_metrics_.emplace_back(i);
  }
  for (const AnalyzerOffer* offer : registry_.analyzers()) {
    for (const Metric& metric : metrics_of(offer->table)) {
      if (metric.name != name || metric.has(LENS_METRIC_SUMMARY)) continue;
      throw origin.error(
          fmt::format("the metric '{0}' comes from the analyzer '{1}', which is not enabled. Add "
                      "'analyzers: {{{1}: {{}}}}' to the config.",
                      name, metric.analyzer));
    }
  }
  for (const Metric& metric : metrics_) others.push_back(metric.name);
  // There are too many to list.
  std::string remedy = nearest(name, others)
                           ? suggestion(name, others)
                           : " Metadata has a dot in its name, as in config.hidden_size or metadata.iteration. "
                             "`lens plugins stats` lists the metrics of an analyzer.";
  if (rule_.origin.is_users()) remedy += " If a Python detector measures it, add --detector FILE.";
  if (origin.is_users() && !rule_.origin.is_users())
    remedy += fmt::format(" Or define it under 'let': `lens rules {}` shows the names that the rule has.", rule_.id);
  throw origin.error(fmt::format("unknown metric '{}'.{}", name, remedy));
}

Condition::Message Condition::compile_message(const Text& source) {
  const Origin& origin = source.origin;
  std::string_view rest = source.value;
  rest = rest.substr(0, rest.find_last_not_of(" \n") + 1);
  Message parts(1);
  while (!rest.empty()) {
    const bool is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (is_doubled || rest.front() != '{') {
      parts.back().text += rest.front();
      rest.remove_prefix(is_doubled ? 2 : 1);
      continue;
    }
    const std::size_t end = rest.find('}');
    if (end == std::string_view::npos)
      throw origin.error("a '{' in the message is never closed. Write '{{' for a brace.");
    MessagePart& part = parts.back();
    part.value.emplace(compile({std::string(rest.substr(1, end - 1)), origin}));
    for (std::size_t i = 0; i < rule_.params.size() && part.value->is_one_variable(); ++i) {
      part.is_param = part.is_param || part.value->variables().front() == &variables_[i];
    }
    parts.emplace_back();
    rest.remove_prefix(end + 1);
  }
  return parts;
}

// The condition, and the value of everything in it.
void Condition::add_default_message() {
  std::string text = joined(split(rule_.when->value, '\n'), " ");
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (!contains(when_->variables(), &variables_[i])) continue;
    text += fmt::format("{} {} = ", message_.empty() ? ", with" : ",", variables_[i].name);
    message_.push_back({std::exchange(text, ""), compile({variables_[i].name, rule_.origin}), i < rule_.params.size()});
  }
  message_.push_back({text});
}

Evaluation Condition::evaluate(const Tensor& tensor, const Terms& terms, Surroundings& around) {
  using Result = Evaluation::Result;
  // Not even the shape of a lost tensor need be known.
  if (tensor.state == TensorState::lost) return {Result::not_evaluated};
  for (std::size_t i = 0; i < terms.params.size(); ++i) params_[i]->value = terms.params[i];
  ++turn_;
  const double fires = evaluate_lazily(when_.value(), tensor, around);
  if (fires == 0) {
    // What was not measured has not passed, whatever fallback() puts in its place. A comparison reads without
    // measuring.
    const bool is_measured = tensor.state == TensorState::read && !tensor.metrics.empty();
    return {is_measured || std::ranges::none_of(inputs_, &Variable::is_metric) ? Result::passed
                                                                               : Result::not_evaluated};
  }
  load(tensor, around);
  if (std::isnan(fires)) return {.result = Result::not_evaluated, .needs_metadata = is_decided_by_metadata()};
  verdict();  // for all definitions
  const double element = at_ ? at_->evaluate() : NAN;
  const bool is_located = element >= 0 && element < static_cast<double>(tensor.element_count);
  Evaluation fired{Result::fired, terms.severity, message(), is_located ? static_cast<std::uint64_t>(element) : unknown,
                   stated_size()};
  if (fired.sizes.empty()) fired.sizes = sizes_of_inputs();
  return fired;
}

bool Condition::lacked_all_metrics() const {
  return std::ranges::any_of(inputs_, &Variable::is_metric) &&
         std::ranges::all_of(inputs_, [](const Variable* v) { return !v->is_metric || std::isnan(v->value); });
}

std::vector<std::string> Condition::undefined_metadata() const {
  std::vector<std::string> names;
  for (const Variable* input : inputs_) {
    if (input->is_metadata && std::isnan(input->value)) names.push_back(input->name);
  }
  return names;
}

// Asks the condition itself, with some number in place of each that is undefined.
bool Condition::is_decided_by_metadata() {
  const std::vector<std::string> names = undefined_metadata();
  if (names.empty()) return false;
  for (const std::string& name : names) find(name)->value = 64;
  const bool is_decided = !std::isnan(verdict());
  for (const std::string& name : names) find(name)->value = NAN;
  return is_decided;
}

Sizes Condition::measure(const Tensor& tensor, Surroundings& around) {
  if (tensor.state == TensorState::lost) return {};
  load(tensor, around);
  return stated_size();
}

void Condition::load(const Tensor& tensor, Surroundings& around) {
  for (Variable& variable : variables_) {
    if (variable.load) variable.value = variable.load(tensor, around);
  }
}

double Condition::evaluate_lazily(const Expression& expression, const Tensor& tensor, Surroundings& around) {
  return expression.evaluate([&](Operand& operand) {
    auto& variable = static_cast<Variable&>(operand);
    if (std::exchange(variable.turn, turn_) == turn_) return;
    if (variable.metric != SIZE_MAX) {
      variable.value = tensor.metrics[variable.metric];
    } else if (variable.load) {
      variable.value = variable.load(tensor, around);
    } else if (variable.definition != SIZE_MAX) {
      variable.value = evaluate_lazily(definitions_[variable.definition].second, tensor, around);
    }
  });
}

double Condition::verdict() {
  for (auto& [variable, expression] : definitions_) variable->value = expression.evaluate();
  return when_->evaluate();
}

Sizes Condition::stated_size() const {
  const double size = size_ ? size_->evaluate() : NAN;
  return std::isnan(size) ? Sizes() : Sizes{{"size", finite_size(size)}};
}

// Asks the condition itself: worse is away from the values at which it would be quiet.
int Condition::worse_direction(Variable& input) {
  const double value = input.value;
  const auto truth_at = [&](double other) {
    input.value = other;
    const double fires = verdict();
    input.value = value;
    return std::isnan(fires) ? 1 : fires != 0 ? 2 : 0;
  };
  int below = truth_at(-1e100);
  int above = truth_at(1e100);
  // A magnitude or a ratio is least at zero.
  if (value > 0) below = std::min(below, truth_at(0));
  if (value < 0) above = std::min(above, truth_at(0));
  return (above > below) - (above < below);
}

// Without a `size`, each value that the condition reads is one: `std > 1 && sparsity < 0.5` gives std and -sparsity.
Sizes Condition::sizes_of_inputs() {
  Sizes sizes;
  std::vector<double> values;
  for (const Variable* input : inputs_) values.push_back(input->value);
  for (Variable* input : inputs_) {
    const double value = input->value;
    if (std::isnan(value)) continue;
    int direction = worse_direction(*input);
    if (direction == 0) {
      // In `a > 1 || b > 1`, a true side hides what the other does.
      for (Variable* other : inputs_) other->value = other == input ? value : NAN;
      direction = worse_direction(*input);
      for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i]->value = values[i];
    }
    if (direction >= 0) sizes[input->name] = finite_size(value);
    if (direction <= 0) sizes['-' + input->name] = finite_size(0 - value);
  }
  return sizes;
}

std::string Condition::message() const {
  std::string text;
  const auto append = [&](const Message& message) {
    for (const MessagePart& part : message) {
      text += part.text;
      if (part.value) text += (part.is_param ? exact_number : rounded_number)(part.value->evaluate());
    }
  };
  append(message_);
  for (const auto& [when, remark] : remarks_) {
    const double holds = when.evaluate();
    if (std::isnan(holds) || holds == 0) continue;
    text += "; ";
    append(remark);
  }
  return text;
}

}  // namespace lens::core
