#include "companions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/tensor.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "shards.hpp"

namespace model_folder {
namespace {

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Just past `closer`, which does not count inside quotes.
std::size_t end_of_tag(std::string_view text, std::size_t at, std::string_view closer) {
  for (char quote = 0; at < text.size(); ++at) {
    if (quote != 0) {
      if (text[at] == quote) quote = 0;
      if (text[at] == '\\') ++at;
    } else if (text.substr(at).starts_with(closer)) {
      return at + closer.size();
    } else if (closer != "#}" && (text[at] == '"' || text[at] == '\'')) {
      quote = text[at];
    }
  }
  return text.npos;
}

std::string_view keyword_of(std::string_view tag) {
  tag.remove_prefix(std::min(tag.find_first_not_of("{%-+ \t\r\n"), tag.size()));
  return tag.substr(0, tag.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
}

// A piece begins with its text, in field 1.
std::string_view text_of_piece(std::string_view piece) {
  take_varint(piece);
  const auto length = take_varint(piece);
  return piece.substr(0, length.value_or(0));
}

// A protocol buffer of fields with lengths: the pieces in field 1, and then the settings.
// False for anything that does not begin like a SentencePiece model, such as tiktoken's text.
bool is_cut_sentencepiece(std::string_view bytes, Tokens& tokens) {
  constexpr std::uint64_t piece_key = 0x0A;
  if (bytes.size() < 3 || bytes[0] != piece_key || bytes[2] != piece_key) return false;
  bool has_settings = false;
  for (std::uint64_t pieces = 0; !bytes.empty();) {
    const auto key = take_varint(bytes);
    const auto length = take_varint(bytes);
    if (!key || !length || *key % 8 != 2 || *length > bytes.size()) return true;
    if (*key == piece_key) tokens.take(pieces++, text_of_piece(bytes.substr(0, *length)));
    bytes.remove_prefix(*length);
    has_settings |= *key != piece_key;
  }
  return !has_settings;
}

// Whether a tag or a block of a Jinja template is left open.
bool is_cut_template(std::string_view text) {
  constexpr std::string_view blocks = "if for macro call filter with generation";
  std::ptrdiff_t open_blocks = 0;
  for (std::size_t at = text.find('{'); at != text.npos && at + 1 < text.size(); at = text.find('{', at)) {
    const char kind = text[at + 1];
    if (kind != '%' && kind != '{' && kind != '#') {
      ++at;
      continue;
    }
    const std::size_t end = end_of_tag(text, at + 2, kind == '%' ? "%}" : kind == '{' ? "}}" : "#}");
    if (end == text.npos) return true;
    const std::string_view keyword = kind == '%' ? keyword_of(text.substr(at, end - at)) : "";
    if (keyword == "raw") return false;  // what follows need not be tags
    if (lens::has_word(blocks, keyword)) ++open_blocks;
    if (keyword.starts_with("end") && lens::has_word(blocks, keyword.substr(3))) --open_blocks;
    at = end;
  }
  return open_blocks > 0;
}

std::optional<lens::Finding> check_tokenizer_file(const lens::Source& source, std::string_view name, Tokens& tokens) {
  const std::string bytes = read_whole(source);
  // A tokenizer of bytes or characters has no merges.
  if (bytes.empty() && name == "merges.txt") return std::nullopt;
  if (auto placeholder = find_placeholder(source, bytes)) return placeholder;
  constexpr std::size_t shortest_hole = 16;
  if (const std::size_t hole = bytes.find(std::string(shortest_hole, '\0')); hole != bytes.npos) {
    lens::Finding zeroed =
        fault_in(source, lens::rule_id::malformed, "zeros", fmt::format("A stretch of {} is zeroed.", name));
    zeroed.offset_bytes = hole;
    return zeroed;
  }
  if (tokens.kind == Tokens::Kind::vocabulary) take_lines(bytes, tokens);
  const bool is_cut = name.ends_with(".jinja")
                          ? is_cut_template(bytes)
                          : sentencepiece_files.has_name(name) && is_cut_sentencepiece(bytes, tokens);
  if (!is_cut) return std::nullopt;
  return fault_in(source, lens::rule_id::truncated, "",
                  fmt::format("{} is still unfinished at its end, after {} bytes.", name, bytes.size()));
}

Document read_companion(const Folder& folder, const std::string& file) {
  const auto source = folder.open(file);
  if (!source) return {.fault = broken_link(folder, file)};
  if (settings_files.has_name(file)) return read_document(*source, file);
  Document document{.tokens = {kind_of_tokens(file), source->name()}};
  document.fault = check_tokenizer_file(*source, file, document.tokens);
  return document;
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
  std::vector<Tokens> tokens;
  // fairseq's dictionary gives a SentencePiece model other ids.
  if (folder.has_file("dict.txt")) tokens.push_back({Tokens::Kind::sentencepiece});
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
    std::ranges::move(document.declarations, std::back_inserter(all.declarations));
    std::ranges::move(document.components, std::back_inserter(all.components));
    // A file that was not read whole keeps its claim, so that a lesser one is not taken for the vocabulary.
    const bool is_whole = !document.fault && unchecked[i].empty();
    tokens.push_back(is_whole ? std::move(document.tokens) : Tokens{kind_of_tokens(files[i])});
  }
  all.tokenizer = summarize(tokens);
  return all;
}

void add_declarations(lens::Catalog& catalog, const Document& companions, const Loaded& loaded) {
  for (const auto& [name, file, json] : companions.declarations) {
    if (name != lens::document_name::adapter_config) {
      catalog.add(lens::Document{name, loaded.prefix, file, json, loaded.has_model});
    } else if (loaded.adapter_prefix) {
      catalog.add(lens::Document{name, *loaded.adapter_prefix, file, json, true});
    }
  }
  if (!companions.tokenizer) return;
  // A pipeline's "tokenizer_2" feeds its "text_encoder_2".
  constexpr std::string_view word = "tokenizer";
  std::string prefix = loaded.prefix;
  const std::size_t at = loaded.has_model ? prefix.npos : prefix.rfind(word);
  if (at != prefix.npos) prefix.replace(at, word.size(), "text_encoder");
  catalog.add(lens::Document{lens::document_name::tokenizer, prefix, companions.tokenizer->file,
                             companions.tokenizer->json, loaded.has_model || at != prefix.npos});
}

}  // namespace model_folder
