#include "names.hpp"

namespace lens::onnx {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::size_t max_path_bytes = 1024;

// "fc_1" is "fc"; anything else stays.
std::string_view without_counter(std::string_view name) {
  const std::size_t last = name.find_last_not_of(digits);
  return last != name.npos && last + 1 < name.size() && name[last] == '_' ? name.substr(0, last) : name;
}

// Of a Python list of strings: ['', 'layers.0', 'layers.0.q', 'linear']
std::vector<std::string_view> quoted_items(std::string_view list) {
  std::vector<std::string_view> items;
  for (std::size_t open = list.find('\''); open != list.npos; open = list.find('\'')) {
    const std::size_t close = list.find('\'', open + 1);
    if (close == list.npos) break;
    items.push_back(list.substr(open + 1, close - open - 1));
    list.remove_prefix(close + 1);
  }
  return items;
}

// An entry of a Sequential repeats its name: "/layer1/layer1.0/conv1/Conv" is in "layer1.0.conv1".
std::string module_in_path(std::string_view path) {
  std::string module;
  std::string_view previous;
  for (std::size_t slash = path.find('/'); slash != path.npos; slash = path.find('/')) {
    const std::string_view step = path.substr(0, slash);
    if (!previous.empty() && step.starts_with(previous) && step.substr(previous.size()).starts_with('.')) {
      module += step.substr(previous.size());
    } else {
      module = dotted(module, step);
    }
    previous = step;
    path.remove_prefix(slash + 1);
  }
  return module;
}

std::vector<const char*> leaves_of(const Use& use) {
  switch (use.job) {
    case Job::kernel: return {"weight", "in_proj_weight"};
    case Job::bias: return {"bias", "in_proj_bias"};
    case Job::codes:
    case Job::embedding:
    case Job::norm_scale:
    case Job::slope: return {"weight"};
    case Job::norm_shift: return {"bias"};
    case Job::mean: return {"running_mean"};
    case Job::variance: return {"running_var"};
    default: break;
  }
  if (use.job == Job::operand && use.node->op == "Mul") return {"weight"};
  if (use.job == Job::operand && use.node->op == "Add") return {"bias"};
  return {};
}

}  // namespace

std::string dotted(std::string_view module, std::string_view leaf) {
  return std::string(module).append(module.empty() ? "" : ".").append(leaf);
}

bool is_generated(std::string_view name) {
  if (is_torch_parameter(name)) return false;
  if (name.find_first_of("/:@") != name.npos) return true;
  const std::size_t dot = name.rfind('.');
  // "tokens.0" is an entry of a list of parameters.
  if (dot != name.npos) return without_counter(name) != name && name.find("_l", dot) == name.npos;
  return name.empty() || digits.find(name.back()) != digits.npos;
}

bool is_torch_parameter(std::string_view name) {
  return has_word("weight bias in_proj_weight in_proj_bias running_mean running_var", name.substr(name.rfind('.') + 1));
}

std::vector<std::string> modules_of(const Node& node) {
  if (node.scopes.size() > max_path_bytes * 8 || node.name.size() > max_path_bytes) return {};
  if (const auto scopes = quoted_items(node.scopes); scopes.size() >= 2) return {std::string(scopes.end()[-2])};
  if (!node.name.starts_with('/')) return {};
  // The second call of a module is numbered.
  const std::string module = module_in_path(std::string_view(node.name).substr(1));
  if (without_counter(module) == module) return {module};
  return {module, std::string(without_counter(module))};
}

bool stands_for_batch_norm(const Node& node) {
  const auto scopes = quoted_items(node.scopes);
  return node.op != "BatchNormalization" && !scopes.empty() && scopes.back().find("batch_norm") != std::string::npos;
}

std::vector<std::string> names_by_use(const Use& use, bool has_own_partner) {
  std::vector<std::string> names;
  if (stands_for_batch_norm(*use.node)) return names;
  for (const std::string& module : modules_of(*use.node)) {
    for (const char* leaf : leaves_of(use)) names.push_back(dotted(module, leaf));
  }
  if (has_own_partner && use.partner_name.ends_with("bias") && use.partner_name.size() <= max_path_bytes) {
    const std::string name = std::string(use.partner_name.substr(0, use.partner_name.size() - 4)) + "weight";
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      names.push_back(name);
    } else {
      std::iter_swap(names.begin(), found);
    }
  }
  return names;
}

}  // namespace lens::onnx
