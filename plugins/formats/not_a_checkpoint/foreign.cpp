#include "foreign.hpp"

#include <algorithm>
#include <array>

#include "lib/file_names/archive_signatures.hpp"
#include "lib/file_names/file_names.hpp"

namespace not_a_checkpoint {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view convert = "Export its weights as safetensors, or load a plugin for it with --plugin-dir.";
constexpr std::string_view leave = "If it is no part of the model, name the model's own files instead of their folder.";
constexpr std::string_view unpack = "Unpack it, and check what it holds.";

constexpr auto archives = std::to_array<lens::FileType>({
    {.signature = "\x28\xB5\x2F\xFD", .description = "a Zstandard archive"},
    {.signature = "\xFD\x37zXZ\0"sv, .description = "an xz archive"},
    {.signature = "1AY&SY", .signature_offset_bytes = 4, .description = "a bzip2 archive"},
    {.signature = "7z\xBC\xAF\x27\x1C", .description = "a 7-Zip archive"},
    {.signature = "Rar!\x1A\x07", .description = "a RAR archive"},
});

bool is_torch_name(std::string_view file_name) {
  return file_name.find("pytorch_model") != file_name.npos || file_name.starts_with("adapter_model") ||
         file_names::is_trainer_state(file_name) || file_names::as_shard(file_name);
}

}  // namespace

std::optional<Foreign> identify_foreign(const lens::Target& target) {
  const std::string_view head = target.head();
  if (file_names::begins_like_zip(head) || file_names::begins_like_gzip(head)) return std::nullopt;
  const std::string file_name = target.file_name();
  const auto described = [&](auto matches) {
    return target.file_types().find(
        [&](const lens::FileType& type) { return *type.description != '\0' && matches(type); });
  };
  if (const auto known = described([&](const auto& type) { return type.has_signature_in(head); })) {
    return Foreign{known->description, convert};
  }
  for (const lens::FileType& archive : archives) {
    if (archive.has_signature_in(head)) return Foreign{archive.description, unpack};
  }
  if (const auto named =
          described([&](const auto& type) { return type.signature.empty() && type.has_name(file_name); })) {
    return Foreign{std::string(named->description) + ", by its name", convert};
  }
  // Token streams and runtimes' blobs are called that too.
  if (file_name.ends_with(".bin") && !is_torch_name(file_name)) return Foreign{"raw data of no known format", leave};
  return std::nullopt;
}

}  // namespace not_a_checkpoint
