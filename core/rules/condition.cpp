#include "rules/condition.hpp"

#include <array>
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

bool fits(const Match& match, const Tensor& tensor) {
  const auto allows = [](const std::vector<std::string>& values, std::string_view value) {
    return values.empty() || contains(values, value);
  };
  const auto is_tag = [&](const std::string& tag) { return has_word(tensor.tags, tag); };
  return allows(match.buckets, tensor.bucket) && allows(match.components, tensor.component) &&
         allows(match.dtypes, tensor.dtype_name) &&
         (match.tags.empty() || std::any_of(match.tags.begin(), match.tags.end(), is_tag)) &&
         (match.names.empty() || any_matches(match.names, tensor.name));
}

bool any_fits(const std::vector<Match>& matches, const Tensor& tensor) {
  return std::any_of(matches.begin(), matches.end(), [&](const Match& match) { return fits(match, tensor); });
}

}  // namespace

Condition::Condition(const Rule& rule, const std::vector<Metric>& metrics, const Registry& registry)
    : rule_(rule), metrics_(metrics), registry_(registry) {
  for (const Param& param : rule.params) variables_.push_back({param.name});
  for (const Definition& definition : rule.definitions) {
    Expression expression = compile(definition.expression);
    if (find(definition.name) != nullptr) {
      throw definition.expression.origin.error(
          fmt::format("the name '{}' is already in use. Choose another.", definition.name));
    }
    definitions_.emplace_back(&variables_.emplace_back(Variable{definition.name}), std::move(expression));
  }
  when_.emplace(compile(*rule.when));
  if (rule.at) at_.emplace(compile(*rule.at));
  if (rule.message) {
    message_ = compile_message(*rule.message);
  } else {
    add_default_message();
  }
  for (const Remark& remark : rule.remarks) remarks_.emplace_back(compile(remark.when), compile_message(remark.text));
}

Expression Condition::compile(const Text& source) {
  return {source, [&](const std::string& name, const std::string& argument) {
            return &resolve(name, argument, source.origin).value;
          }};
}

Condition::Variable* Condition::find(std::string_view name) {
  const auto found =
      std::find_if(variables_.begin(), variables_.end(), [&](const Variable& v) { return v.name == name; });
  return found == variables_.end() ? nullptr : &*found;
}

Condition::Variable& Condition::resolve(const std::string& name, const std::string& argument, const Origin& origin) {
  Variable variable{argument.empty() ? name : fmt::format("{}({})", name, argument)};
  if (Variable* known = find(variable.name)) return *known;
  const std::optional<PeerStatistic> statistic = PeerStatistic::named(name);
  const auto* property =
      std::find_if(properties.begin(), properties.end(), [&](const Property& p) { return p.name == name; });
  if (!argument.empty()) {
    if (!statistic)
      throw origin.error(fmt::format("unknown function '{}'.{}", name, suggestion(name, PeerStatistic::names())));
    variable.load = [statistic, metric = metric_named(argument, origin, {})](const Tensor& tensor, Peers& peers) {
      return peers.value(*statistic, metric, tensor);
    };
  } else if (statistic) {
    throw origin.error(fmt::format("'{0}' needs a metric. Write it like {0}(std).", name));
  } else if (property != properties.end()) {
    variable.load = [property](const Tensor& tensor, Peers&) { return property->of(tensor); };
  } else {
    std::vector<std::string> others;
    for (const Variable& other : variables_) {
      if (!other.load) others.push_back(other.name);
    }
    for (const Property& other : properties) others.emplace_back(other.name);
    variable.load = [metric = metric_named(name, origin, others)](const Tensor& tensor, Peers&) {
      return tensor.metrics.empty() ? NAN : tensor.metrics[metric];
    };
  }
  return variables_.emplace_back(std::move(variable));
}

std::size_t Condition::metric_named(const std::string& name, const Origin& origin, std::vector<std::string> others) {
  for (std::size_t i = 0; i < metrics_.size(); ++i) {
    if (metrics_[i].name == name) return used_metrics_.emplace_back(i);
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
  throw origin.error(fmt::format("unknown metric '{}'.{}", name, suggestion(name, others)));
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
      part.is_param = part.is_param || part.value->variables().front() == &variables_[i].value;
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
    if (!contains(when_->variables(), &variables_[i].value)) continue;
    text += fmt::format("{} {} = ", message_.empty() ? ", with" : ",", variables_[i].name);
    message_.push_back({std::exchange(text, ""), compile({variables_[i].name, rule_.origin}), i < rule_.params.size()});
  }
  message_.push_back({text});
}

bool Condition::apply_overrides(const Tensor& tensor, Severity& severity) {
  for (std::size_t i = 0; i < rule_.params.size(); ++i) variables_[i].value = rule_.params[i].value;
  bool enabled = true;
  for (const Override& override : rule_.overrides) {
    if (!any_fits(override.match, tensor)) continue;
    for (const Param& param : override.params) find(param.name)->value = param.value;
    severity = override.severity.value_or(severity);
    enabled = override.enabled.value_or(enabled);
  }
  return enabled;
}

Evaluation Condition::evaluate(const Tensor& tensor, Peers& peers) {
  using Result = Evaluation::Result;
  Severity severity = rule_.severity;
  if ((!rule_.match.empty() && !any_fits(rule_.match, tensor)) || any_fits(rule_.except, tensor) ||
      !apply_overrides(tensor, severity)) {
    return {Result::not_matched};
  }
  // Not even the shape of a lost tensor need be known.
  if (tensor.state == TensorState::lost) return {Result::not_evaluated};
  for (Variable& variable : variables_) {
    if (variable.load) variable.value = variable.load(tensor, peers);
  }
  for (auto& [variable, expression] : definitions_) variable->value = expression.evaluate();
  const double verdict = when_->evaluate();
  if (std::isnan(verdict)) return {Result::not_evaluated};
  if (verdict == 0) return {Result::passed};
  const double element = at_ ? at_->evaluate_unchecked() : NAN;
  const bool is_located = element >= 0 && element < static_cast<double>(tensor.element_count);
  return {Result::fired, severity, message(), is_located ? static_cast<std::uint64_t>(element) : unknown};
}

std::string Condition::message() const {
  std::string text;
  const auto append = [&](const Message& message) {
    for (const MessagePart& part : message) {
      text += part.text;
      if (part.value) text += (part.is_param ? exact_number : rounded_number)(part.value->evaluate_unchecked());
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
