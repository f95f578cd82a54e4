// What a config says about quantization, in the same terms for every method.
#pragma once

#include "lib/json_walk/json.hpp"
#include "module_list.hpp"
#include "weights.hpp"

namespace lens::quantization {

using json_walk::Json;

// For the rows or columns that share a scale.
constexpr std::int64_t whole_axis = -1;

// How some of the modules are stored. A number is 0 where nothing is declared.
struct Settings {
  std::string_view layouts;  // see `Weight::layout`
  std::string method;        // these three are for messages, such as "quant_method 'awq'"
  std::string width = {};
  std::string block = {};
  std::int64_t bits = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::string_view packing = {};  // of a qweight: "gptq", "awq", or nothing for a kernel's own
  PartSet needed = {};
  PartSet optional = {};  // even if other layers have them

  bool operator==(const Settings&) const = default;
};

struct Group {
  Settings settings;
  ModuleList targets = {};
  bool takes_all = false;  // linear layers
};

struct Declaration {
  std::string_view method;
  std::vector<Group> groups = {};
  ModuleList skipped = {};
  std::string skip_key = {};
  ModuleList only = {};  // GPTQ's modules_in_block_to_quantize
  bool takes_only_experts = false;
  bool allows_plain = false;      // its loader takes plain weights too
  bool has_overrides = false;     // a group that names a module comes before one that takes all
  bool keeps_head_plain = false;  // unless `lm_head` is set
};

// From a quantization_config, or the like in a file of its own. Absent if the method or its settings are not known.
std::optional<Declaration> declaration_in(const Json& config, bool is_own_file);

}  // namespace lens::quantization
