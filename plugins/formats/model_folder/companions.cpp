#include "companions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "shards.hpp"
#include "tokenizer_files.hpp"

namespace model_folder {
namespace {

std::optional<lens::Finding> check_tokenizer_file(const lens::Source& source, std::string_view name) {
  const std::string bytes = read_whole(source);
  // A tokenizer of bytes or characters has no merges.
  if (bytes.empty() && name == "merges.txt") return std::nullopt;
  if (auto stand_in = find_stand_in(source, bytes)) return stand_in;
  constexpr std::size_t shortest_hole = 16;
  if (const std::size_t hole = bytes.find(std::string(shortest_hole, '\0')); hole != bytes.npos) {
    lens::Finding zeroed =
        fault_in(source, lens::rule_id::malformed, "zeros", fmt::format("A stretch of {} is zeroed.", name));
    zeroed.offset_bytes = hole;
    return zeroed;
  }
  const bool is_cut = name.ends_with(".jinja") ? is_cut_template(bytes)
                                               : sentencepiece_files.has_name(name) && is_cut_sentencepiece(bytes);
  if (!is_cut) return std::nullopt;
  return fault_in(source, lens::rule_id::truncated, "",
                  fmt::format("{} is still unfinished at its end, after {} bytes.", name, bytes.size()));
}

Document read_companion(const Folder& folder, const std::string& file) {
  const auto source = folder.open(file);
  if (!source) return {.fault = broken_link(folder, file)};
  return settings_files.has_name(file) ? read_document(*source, file)
                                       : Document{.fault = check_tokenizer_file(*source, file)};
}

}  // namespace

bool is_companion(std::string_view file) {
  return settings_files.has_name(file) || sentencepiece_files.has_name(file) || tokenizer_text_files.has_name(file);
}

Document add_companions(const Folder& folder, const Names& files) {
  std::vector<Document> documents(files.size());
  Names unchecked(files.size());
  folder.catalog().for_each(files.size(), [&](std::size_t i) {
    try {
      documents[i] = read_companion(folder, files[i]);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_UNSUPPORTED) throw;
      unchecked[i] = error.what();
    }
  });
  Document all;
  for (std::size_t i = 0; i < files.size(); ++i) {
    Document& document = documents[i];
    folder.enter(files[i], LENS_FILE_PART);
    if (document.fault) folder.catalog().add(*document.fault);
    if (!unchecked[i].empty()) folder.catalog().add_unchecked(unchecked[i]);
    // Beside its base, an adapter's config does not describe the model.
    if (files[i] != "adapter_config.json" || !folder.has_file("config.json")) all.metadata.merge(document.metadata);
    if (files[i] == "config.json") {
      all.weights_file = document.weights_file;
      all.names_a_class = document.names_a_class;
    }
    std::ranges::move(document.components, std::back_inserter(all.components));
  }
  return all;
}

}  // namespace model_folder
