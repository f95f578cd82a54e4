// Single safetensors files. Shard indexes and folders belong to the model-folder plugin.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <lens/sdk/format.hpp>
#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "lib/file_names/archive_signatures.hpp"
#include "lib/hashes/hashes.hpp"
#include "lib/json_walk/json_walk.hpp"
#include "lib/safetensors/header.hpp"
#include "lib/safetensors/subclass_records.hpp"

namespace {

constexpr std::size_t max_metadata_entries = 64;
constexpr std::size_t max_metadata_bytes = 256;

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool opens_an_object(std::string_view json) {
  json = without_leading_space(json);
  if (json.empty()) return false;
  const std::string_view rest = without_leading_space(json.substr(1));
  return json.front() == '{' && (rest.empty() || rest.front() == '"' || rest.front() == '}');
}

// The format has no magic number: its marks are a plausible length, the start of an object, and its field names.
std::uint32_t match_by_content(std::string_view head) {
  if (head.size() <= safetensors::length_field_bytes) return LENS_MATCH_NONE;
  const std::uint64_t length = safetensors::declared_length(head);
  const std::string_view json = head.substr(safetensors::length_field_bytes);
  const bool has_length = length >= 2 && length <= safetensors::max_header_bytes;
  const bool has_object = opens_an_object(json);
  if (has_length && has_object) return LENS_MATCH_CERTAIN;
  const bool has_fields = json.find("\"data_offsets\"") != std::string_view::npos ||
                          json.find("\"__metadata__\"") != std::string_view::npos;
  if (has_fields && (has_length || has_object)) return LENS_MATCH_LIKELY;
  return has_length && without_leading_space(json).empty() ? LENS_MATCH_POSSIBLE : LENS_MATCH_NONE;
}

void add_metadata(const safetensors::Header& header, lens::Catalog& catalog) {
  std::size_t count = 0;
  // It says how layers are quantized. Without all of it, one layout would be decoded as another.
  constexpr const char* declaration = lens::metadata_key::quantization;
  if (const auto found = header.metadata.find(declaration); found != header.metadata.end()) {
    catalog.add_fact(lens::metadata_key::header_prefix + found->first, json_walk::quoted(found->second));
  }
  for (const auto& [key, value] : header.metadata) {
    if (key == declaration || safetensors::is_subclass_record(value)) continue;
    if (key.size() > max_metadata_bytes || value.size() > max_metadata_bytes) continue;
    if (safetensors::may_hold_secret(key) || safetensors::may_hold_secret(value)) continue;
    if (++count > max_metadata_entries) return;
    catalog.add_fact(lens::metadata_key::header_prefix + key, json_walk::quoted(value));
  }
}

// kohya's trainers hash all bytes after the header. ai-toolkit, which names itself under "software", uses the same key,
// and some of its versions hashed other tensors than they saved.
void add_hash(const lens::Source& source, const safetensors::Header& header, lens::Catalog& catalog) {
  constexpr const char* key = "sshs_model_hash";
  const auto hash = header.metadata.find(key);
  if (hash == header.metadata.end() || header.metadata.contains("software")) return;
  const std::string hex = lens::lowered(hash->second);
  if (hashes::is_sha256(hex)) catalog.add_inner_sha256(source, header.data_offset, hex, key);
}

void add_tensors(const lens::Source& source, const safetensors::Header& header, lens::Catalog& catalog) {
  // The host finds the cut from the tensors that it is to read, and undecodable ones are not among them.
  lens::Finding cut{.rule = lens::rule_id::truncated,
                    .message = fmt::format("The file ends after {} bytes, before its last tensor does.", source.size()),
                    .file = source.name(),
                    .offset_bytes = source.size()};
  for (const safetensors::Entry& entry : header.entries) {
    lens::TensorSpec tensor = safetensors::tensor_of(entry);
    if (tensor.state == LENS_TENSOR_STORED) {
      tensor.pieces = {{catalog.add(safetensors::storage_of(source, header, entry))}};
    } else if (tensor.state == LENS_TENSOR_UNDECODABLE && header.data_offset + entry.end > source.size()) {
      tensor.state = LENS_TENSOR_LOST;
      cut.tensors.push_back(entry.name);
      cut.length_bytes = header.data_offset + header.entries.back().end - source.size();
    }
    catalog.add(tensor);
  }
  if (!cut.tensors.empty()) catalog.add(cut);
}

struct Safetensors {
  static constexpr const char* id = "safetensors";
  static constexpr const char* description = "A safetensors file";
  static constexpr std::array file_types{lens::FileType{LENS_TYPE_WEIGHTS, "*.safetensors *.sft"}};

  static std::uint32_t probe(const lens::Target& target) {
    // A short name and the zeros after it read as the length of a header.
    if (target.is_folder() || file_names::begins_like_tar(target.head())) return LENS_MATCH_NONE;
    const std::uint32_t match = match_by_content(target.head());
    if (match == LENS_MATCH_NONE && target.file_name().ends_with(".safetensors")) return LENS_MATCH_BY_NAME;
    return match;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source source = target.source();
    const safetensors::Header header = safetensors::read_header(source);
    for (const lens::Finding& finding : header.findings) catalog.add(finding);
    add_metadata(header, catalog);
    if (const auto config = header.metadata.find(lens::document_name::lora_metadata); config != header.metadata.end())
      catalog.add(lens::Document{.name = config->first, .prefix = {}, .file = source.name(), .json = config->second});
    safetensors::add_subclass_records(source, header, catalog);
    add_hash(source, header, catalog);
    add_tensors(source, header, catalog);
  }
};

}  // namespace

LENS_PLUGIN("safetensors", "Reads safetensors files", lens::format<Safetensors>())
