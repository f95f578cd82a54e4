// Text that was saved in place of a checkpoint.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace not_a_checkpoint {

struct Text {
  enum class Kind { lfs_pointer, web_page, xml, json, plain };

  Kind kind;
  std::string what;       // "a web page titled ..."
  std::string says = {};  // its own words, if they tell of an error
};

// Nothing for binary data.
std::optional<Text> identify_text(std::string_view start);

}  // namespace not_a_checkpoint
