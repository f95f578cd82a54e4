#include "settings.hpp"

#include <algorithm>

namespace lens::diff {
namespace {

std::optional<Slip> slip_named(std::string_view name) {
  const auto* const found = std::ranges::find(slip_names, name);
  return found != slip_names.end() ? std::optional(static_cast<Slip>(found - slip_names.begin())) : std::nullopt;
}

std::string no_such_slip(std::string_view name) {
  std::string choices;
  for (const std::string_view choice : slip_names) (choices += choices.empty() ? "" : ", ") += choice;
  return "'" + std::string(name) + "' is not an explanation. Choose from " + choices;
}

std::vector<ConfigNode> items_under(const ConfigNode& node, std::string_view key) {
  const auto list = node.find(key);
  return list ? list->items() : std::vector<ConfigNode>{};
}

std::optional<double> read_tolerance(const ConfigNode& node, const std::string& key) {
  const auto value = node.find(key);
  if (!value) return std::nullopt;
  const double number = value->number();
  if (!std::isfinite(number) || number < 0) throw value->error(key + " must be a finite number of 0 or more");
  return number;
}

Tolerance read_glob_tolerance(const ConfigNode& node) {
  node.allow_keys("match atol rtol");
  Tolerance tolerance{{}, read_tolerance(node, "atol"), read_tolerance(node, "rtol")};
  if (!tolerance.atol && !tolerance.rtol) throw node.error("a tolerance needs `atol`, `rtol` or both");
  for (const ConfigNode& glob : node.require("match").items()) tolerance.globs.push_back(glob.text());
  return tolerance;
}

}  // namespace

void Settings::read(const ConfigNode& section) {
  section.allow_keys("atol rtol tolerances allow rename transforms");
  tolerance.atol = read_tolerance(section, "atol").value_or(tolerance.atol);
  tolerance.rtol = read_tolerance(section, "rtol").value_or(tolerance.rtol);
  for (const ConfigNode& item : items_under(section, "tolerances")) tolerances.push_back(read_glob_tolerance(item));
  mapping.read(section);
  for (const ConfigNode& item : items_under(section, "allow")) {
    const auto slip = slip_named(item.text());
    if (!slip) throw item.error(no_such_slip(item.text()));
    allowed.insert(*slip);
  }
}

void Settings::read(const Options& flags) {
  if (flags.find("atol")) tolerance.atol = flags.number("atol");
  if (flags.find("rtol")) tolerance.rtol = flags.number("rtol");
  for (std::string_view list = flags.find("allow").value_or(""); !list.empty();) {
    const std::string_view name = list.substr(0, list.find(','));
    const auto slip = slip_named(name);
    if (!slip) throw unsupported("--allow: " + no_such_slip(name));
    allowed.insert(*slip);
    list.remove_prefix(std::min(list.find_first_not_of(", ", name.size()), list.size()));
  }
}

difference::Request Settings::tolerance_of(const Session& session, std::string_view name) const {
  difference::Request request = tolerance;
  for (const Tolerance& own : tolerances) {
    if (std::ranges::none_of(own.globs, [&](const std::string& glob) { return session.matches(glob, name); })) continue;
    request.atol = own.atol.value_or(request.atol);
    request.rtol = own.rtol.value_or(request.rtol);
  }
  return request;
}

}  // namespace lens::diff
