#include "settings.hpp"

#include <algorithm>
#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

namespace lens::diff {
namespace {

constexpr auto allowable = std::span(cause_names).first(static_cast<std::size_t>(first_merge_cause));

std::optional<Cause> cause_named(std::string_view name) {
  const auto found = std::ranges::find(allowable, name);
  return found != allowable.end() ? std::optional(static_cast<Cause>(found - allowable.begin())) : std::nullopt;
}

std::string no_such_cause(std::string_view name) {
  const std::vector<std::string> choices(allowable.begin(), allowable.end());
  return "'" + std::string(name) + "' is not an explanation. Choose from " + joined(choices);
}

std::optional<double> read_tolerance(const ConfigNode& node, const std::string& key) {
  const auto value = node.find(key);
  if (!value) return std::nullopt;
  const double number = value->number();
  if (!std::isfinite(number) || number < 0) throw value->error(key + " must be a finite number of 0 or more");
  return number;
}

ToleranceChange read_change(const ConfigNode& node) {
  ToleranceChange change{read_tolerance(node, "atol"), read_tolerance(node, "rtol"), {}};
  if (const auto limit = node.find("max_rel_l2")) {
    change.limit = limit->text() == "rounding" ? rounding_limit : RelativeLimit{*read_tolerance(node, "max_rel_l2")};
  }
  return change;
}

GlobTolerance read_glob_tolerance(const ConfigNode& node) {
  node.allow_keys("match atol rtol max_rel_l2");
  const ToleranceChange change = read_change(node);
  if (!change.atol && !change.rtol && !change.limit)
    throw node.error("a tolerance needs `atol`, `rtol` or `max_rel_l2`");
  GlobTolerance tolerance{node.require("match").items(), {}, change};
  for (const ConfigNode& glob : tolerance.nodes) tolerance.globs.push_back(glob.text());
  return tolerance;
}

}  // namespace

void Settings::read(const ConfigNode& section) {
  section.allow_keys("atol rtol max_rel_l2 tolerances allow rename transforms keys");
  tolerance.apply(read_change(section));
  for (const ConfigNode& item : section.items_under("tolerances")) tolerances.push_back(read_glob_tolerance(item));
  mapping.read(section);
  if (const auto listed = section.find("keys")) keys.read(*listed);
  for (const ConfigNode& item : section.items_under("allow")) {
    const auto cause = cause_named(item.text());
    if (!cause) throw item.error(no_such_cause(item.text()));
    allowed.insert(*cause);
  }
}

void Settings::read(const Options& flags) {
  ToleranceChange change;
  if (flags.find("atol")) change.atol = flags.number("atol");
  if (flags.find("rtol")) change.rtol = flags.number("rtol");
  tolerance.apply(change);
  adapter = flags.find("adapter");
  // As text, since a slider is merged with a negative weight.
  if (const auto text = flags.find("adapter-scale")) {
    if (!adapter) throw unsupported("--adapter-scale needs --adapter");
    const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), adapter_scale);
    if (error != std::errc() || end != text->data() + text->size() || !std::isfinite(adapter_scale))
      throw unsupported("--adapter-scale takes one number, such as 0.8 or -1");
  }
  for (std::string_view list = flags.find("allow").value_or(""); !list.empty();) {
    const std::string_view name = list.substr(0, list.find(','));
    const auto cause = cause_named(name);
    if (!cause) throw unsupported("--allow: " + no_such_cause(name));
    allowed.insert(*cause);
    list.remove_prefix(std::min(list.find_first_not_of(", ", name.size()), list.size()));
  }
}

Tolerance Settings::tolerance_of(const Session& session, std::string_view name) const {
  Tolerance result = tolerance;
  for (const GlobTolerance& own : tolerances) {
    const auto fits = [&](const std::string& glob) { return session.matches(glob, name); };
    if (std::ranges::any_of(own.globs, fits)) result.apply(own.change);
  }
  return result;
}

void Settings::report_dead_globs(const Session& session, const alignment::MappedSide& base) const {
  if (base.items.empty()) return;
  for (const GlobTolerance& own : tolerances) {
    for (std::size_t i = 0; i < own.globs.size(); ++i) {
      const auto fits = [&](const alignment::Item& item) { return session.matches(own.globs[i], item.name); };
      if (std::ranges::any_of(base.items, fits)) continue;
      const Error dead = own.nodes[i].error("the tolerance for '" + own.globs[i] + "' matches no tensor of " +
                                            base.input.name() + ". `*` stays within a segment, and `**` crosses dots");
      tolerance.is_tightened_by(own.change) ? session.add_failure(dead) : note(dead.what());
    }
  }
}

}  // namespace lens::diff
