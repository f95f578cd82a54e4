// The Hugging Face Hub: its addresses, the user's token, its answers and its client's cache.
#pragma once

#include <string>
#include <string_view>

#include <lens/sdk/error.hpp>

#include "http/message.hpp"
#include "store.hpp"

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

// Its path does not end in a slash.
Url hub_endpoint();
bool is_public_hub(const Url& url);
bool is_hub_offline();
// Before its variables are expanded.
std::string hub_home();

// Empty if there is none, or it must not be sent.
std::string hub_token();

Error hub_refusal(const std::string& name, const Response& response, bool has_token);

// An answer of the Hub's `tree` for `folder`, whose `next` is the target of its link. Nothing if it is none.
std::optional<Page> parse_hub_page(const Response& answer, const std::string& folder);

// Where the file or folder of an hf:// address lies. Throws if it was never downloaded.
std::string path_in_hub_cache(std::string_view address);

}  // namespace lens::remote
