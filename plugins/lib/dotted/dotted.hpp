// The two ends of a dotted name, such as "mlp.up_proj.weight".
#pragma once

#include <string_view>

namespace lens {

// "mlp.up_proj."
inline std::string_view prefix_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }
// "weight"
inline std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace lens
