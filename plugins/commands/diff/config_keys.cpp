#include "config_keys.hpp"

#include <fmt/core.h>

#include <cfloat>
#include <cmath>

#include "lib/json_walk/json.hpp"

namespace lens::diff {
namespace {

void add_globs(const std::vector<ConfigNode>& items, bool at_any_depth, ConfigKeys::Globs& globs) {
  for (const ConfigNode& item : items) globs.push_back((at_any_depth ? "**." : "") + item.text());
}

ConfigKeys::Default read_default(const ConfigNode& node) {
  node.allow_keys("match is nested");
  ConfigKeys::Default entry;
  const auto nested = node.find("nested");
  add_globs(node.require("match").items(), !nested || nested->boolean(), entry.match);
  for (const ConfigNode& item : node.items_under("is")) {
    const auto number = json_walk::Json::parse(item.text()).number();
    entry.values.push_back(number ? spelled(*number) : item.text());
  }
  return entry;
}

}  // namespace

void ConfigKeys::read(const ConfigNode& section) {
  section.allow_keys("ignore keep derived unordered moved defaults");
  for (auto [key, globs] :
       {std::pair{"ignore", &ignore}, {"keep", &keep}, {"derived", &derived}, {"unordered", &unordered}})
    add_globs(section.items_under(key), true, *globs);
  for (const ConfigNode& item : section.items_under("moved")) moves.push_back(alignment::Rewrite::read(item));
  for (const ConfigNode& item : section.items_under("defaults")) defaults.push_back(read_default(item));
}

std::string spelled(double number) {
  const bool fits_float = std::abs(number) >= FLT_MIN && number != std::floor(number);
  return fits_float ? fmt::format("{}", static_cast<float>(number)) : fmt::format("{}", number + 0.0);
}

}  // namespace lens::diff
