#pragma once

#include <string>
#include <string_view>

namespace lens::remote {

// hf://[datasets/|spaces/]owner/name[@revision][/path]
struct HubAddress {
  std::string kind;  // "models", "datasets" or "spaces"
  std::string repository;
  std::string revision;
  std::string path;

  static HubAddress parse(std::string_view address);

  // What precedes the repository in an address.
  [[nodiscard]] std::string kind_prefix() const { return kind == "models" ? "" : kind + '/'; }
};

}  // namespace lens::remote
