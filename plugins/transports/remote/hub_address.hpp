#pragma once

#include <string>
#include <string_view>

namespace lens::remote {

// hf://[KIND/]owner/name[@revision][/path]
struct HubAddress {
  std::string kind;  // "models", "datasets", "spaces", "kernels" or "buckets"
  std::string repository;
  std::string revision;  // empty for a bucket
  std::string path;

  static HubAddress parse(std::string_view address);

  // What precedes the repository in an address.
  [[nodiscard]] std::string kind_prefix() const { return kind == "models" ? "" : kind + '/'; }
};

// The hf:// address of what a page of the Hub shows, such as https://huggingface.co/owner/name/blob/main/file. The
// scheme may be left out. Empty for any other address.
std::string hub_address_of_page(std::string_view address);

}  // namespace lens::remote
