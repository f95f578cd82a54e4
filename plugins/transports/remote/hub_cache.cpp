#include "hub.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "http/client.hpp"
#include "http/text.hpp"

namespace lens::remote {

std::string path_in_hub_cache(std::string_view address) {
  const HubAddress wanted = HubAddress::parse(address);
  const std::string cache = text::expanded_path(
      text::first_of({environment("HF_HUB_CACHE"), environment("HUGGINGFACE_HUB_CACHE"), hub_home() + "/hub"}));
  std::string name = wanted.repository;
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  const std::string repository = fmt::format("{}/{}--{}", cache, wanted.kind, name);
  std::string commit = wanted.revision;
  std::ifstream(fmt::format("{}/refs/{}", repository, wanted.revision)) >> commit;
  std::string path =
      fmt::format("{}/snapshots/{}{}{}", repository, commit, wanted.path.empty() ? "" : "/", wanted.path);
  if (std::error_code error; std::filesystem::exists(path, error)) return path;
  throw unavailable(
      fmt::format("{} is not in the local cache at {}, and {} forbids requests to the Hub. Download it, or unset that.",
                  address, cache, environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE"));
}

}  // namespace lens::remote
