// What a training save holds beside its tensors. See `lens::document_name::state` and `sizes`.
#pragma once

#include <string>
#include <string_view>

#include "lib/pickle/document.hpp"

namespace torch {

// Each is the members of a JSON object, without its braces.
struct Outline {
  std::string state;
  std::string sizes;
};

// `prefix` stands for the root. Long logs and tables are left out, and so is whatever lies too deep.
Outline outline(const pickle::Document& document, const pickle::Node& root, std::string_view prefix = {});

// The JSON spelling of text from a pickle. Empty unless it is UTF-8.
std::string json_text(std::string_view text);

}  // namespace torch
