#include "names.hpp"

#include <algorithm>
#include <lens/sdk/tensor.hpp>

#include "lib/numbering/numbering.hpp"

namespace lens::alignment {
namespace {

// Each must end in "mod" or "module", by which `without_wrappers` passes over most names.
constexpr std::string_view wrappers =
    "module _orig_mod _fsdp_wrapped_module _checkpoint_wrapped_module _fpw_module _forward_module";
constexpr std::string_view containers = "state_dict model_state_dict model_state model app";

// Removes the digits at the front of `text`, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

bool natural_less(std::string_view a, std::string_view b) {
  const bool breaks_tie = a < b;
  while (!a.empty() && !b.empty()) {
    if (numbering::is_digit(a.front()) && numbering::is_digit(b.front())) {
      const std::string_view x = take_number(a);
      const std::string_view y = take_number(b);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (a.front() != b.front()) {
      return a < b;
    } else {
      a.remove_prefix(1);
      b.remove_prefix(1);
    }
  }
  return a.empty() && b.empty() ? breaks_tie : a.empty();
}

std::string without_wrappers(std::string_view name) {
  if (name.find("mod.") == name.npos && name.find("module.") == name.npos) return std::string(name);
  std::string kept;
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    if (!has_word(wrappers, name.substr(0, dot))) kept += name.substr(0, dot + 1);
    name.remove_prefix(dot + 1);
  }
  return kept += name;
}

std::string_view without_containers(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    if (!has_word(containers, name.substr(0, dot))) break;
    name.remove_prefix(dot + 1);
  }
  return name;
}

}  // namespace lens::alignment
