#include "documents.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include <lens/sdk/tensor.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "lib/encoding/encoding.hpp"
#include "lib/json_walk/json_walk.hpp"

namespace model_folder {
namespace {

using json_walk::Type;
using json_walk::Value;

// The index of a model with a trillion parameters has about 15 MB.
constexpr std::uint64_t max_document_bytes = 256 << 20;
constexpr std::size_t max_indexed_tensors = 2'000'000;  // as many as the host takes

std::optional<lens::Finding> walk(const lens::Source& source, std::string_view what, json_walk::Visitor& visitor) {
  const std::string text = read_whole(source);
  if (auto placeholder = find_placeholder(source, text)) return placeholder;
  const auto error = json_walk::walk(text, visitor, json_walk::Dialect::python);
  if (!error) return std::nullopt;
  if (error->is_limit) {
    throw lens::unsupported(
        fmt::format("{} is past a limit of lens: {}. Name the weight files instead.", source.name(), error->cause));
  }
  if (error->ends_early) {
    lens::Finding cut = fault_in(source, lens::rule_id::truncated, "json",
                                 fmt::format("{} stops unfinished after {} bytes.", what, source.size()));
    cut.offset_bytes = source.size();
    return cut;
  }
  const std::string_view before = std::string_view(text).substr(0, error->offset_bytes);
  const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  lens::Finding fault = fault_in(source, lens::rule_id::malformed, "json",
                                 fmt::format("{} is not JSON that Python reads, at line {}, column {}: {}.", what,
                                             std::ranges::count(before, '\n') + 1, column, error->cause));
  fault.advice = "If it was edited, correct it and save it as UTF-8 without a byte order mark. Otherwise get it again.";
  fault.offset_bytes = error->offset_bytes;
  return fault;
}

class IndexReader final : public json_walk::Visitor {
 public:
  void visit(const Value& value) override {
    if (value.depth == 1) {
      if (value.key == "metadata") index.has_metadata = value.type == Type::object;
      const bool is_map = value.key == "weight_map";
      in_map_ = is_map && value.type == Type::object;
      if (!is_map) return;
      // Of two equal keys, Python keeps the last.

      index.entries.clear();
      has_map = true;
      fault = in_map_ ? "" : "has a 'weight_map' that is not an object";
    } else if (value.depth == 2 && in_map_) {
      add(value);
    }
  }

  Index index;
  std::string fault;
  bool has_map = false;

 private:
  void add(const Value& value) {
    if (value.index == max_indexed_tensors) {
      throw lens::unsupported("the index has more than the limit of 2,000,000 tensors. Check its files one by one.");
    }
    if (value.type != Type::string) return refuse(fmt::format("gives no file name for '{}'", value.key));
    std::string_view shard = value.text;
    while (shard.starts_with("./")) shard.remove_prefix(2);
    if (index.entries.empty() || shard != index.entries.back().shard) {
      const auto known = index.shard_names.find(shard);
      shard = known != index.shard_names.end() ? *known : *index.shard_names.emplace(shard).first;
    } else {
      shard = index.entries.back().shard;
    }
    const std::span tensor(static_cast<char*>(index.names->allocate(value.key.size() + 1, 1)), value.key.size());
    value.key.copy(tensor.data(), tensor.size());
    // Flax's index joins the keys of its tree with slashes.
    if (shard.ends_with(".msgpack")) std::ranges::replace(tensor, '/', '.');
    index.entries.push_back({{tensor.data(), tensor.size()}, shard});
  }

  void refuse(std::string_view why) {
    if (fault.empty()) fault = why;
  }

  bool in_map_ = false;
};

// Of two entries with one name, the first gives the place and the last the shard.
void find_positions(Index& index) {
  std::vector<IndexEntry>& entries = index.entries;
  index.positions = lens::Positions(entries.size());
  // In a loop of their own, the table's cache misses overlap.
  std::vector<std::uint32_t> hashes(entries.size());
  std::ranges::transform(entries, hashes.begin(),
                         [](const IndexEntry& entry) { return lens::quick_hash(entry.tensor); });
  std::size_t kept = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto is_it = [&](std::size_t other) { return entries[other].tensor == entries[i].tensor; };
    const std::size_t position = index.positions.add(hashes[i], kept, is_it);
    entries[position] = entries[i];
    kept += position == kept;
  }
  entries.resize(kept);
}

// Takes nothing from a document, but sees what kind of value it is.
class DocumentReader : public json_walk::Visitor {
 public:
  void visit(const Value& value) final {
    if (value.depth == 0) root = value.type;
    take(value);
  }

  Document document;
  Type root = Type::null;

 protected:
  virtual void take(const Value& /*value*/) {}

  void add_component(const std::string& path, bool has_weights, const char* file) {
    constexpr std::size_t max_components = 256;
    if (document.components.size() == max_components) {
      throw lens::unsupported(fmt::format("{} names more than {} components, which is the limit. Name their folders.",
                                          file, max_components));
    }
    document.components.push_back({path, has_weights, file});
  }
};

// A component is "name": ["library", "Class"], or [null, null] when the pipeline goes without it.
class PipelineReader final : public DocumentReader {
  void take(const Value& value) override {
    if (value.depth == 1) name_ = value.type == Type::array && !value.key.starts_with('_') ? value.key : "";
    const bool is_class = value.depth == 2 && value.index == 1 && value.type == Type::string;
    if (is_class && !name_.empty()) add_component(name_, has_weights(value.text), pipeline_file);
  }

  static bool has_weights(std::string_view type) {
    if (type.ends_with("Model")) return true;
    constexpr std::array weightless{"Tokenizer", "Scheduler", "Processor", "FeatureExtractor", "Guidance", "Guider"};
    return std::ranges::none_of(weightless, [&](const char* word) { return type.find(word) != type.npos; });
  }

  std::string name_;
};

// Keeps the whole document.
class DeclarationReader : public DocumentReader {
 public:
  DeclarationReader(std::string_view name, std::string file) : name_(name), file_(std::move(file)) {}

 protected:
  void take(const Value& value) override { copier_.visit(value); }

  void leave(std::size_t depth) override {
    copier_.leave(depth);
    if (depth == 0) document.declarations.push_back({name_, file_, std::move(copier_.json)});
  }

 private:
  std::string name_;
  std::string file_;
  json_walk::Copier copier_;
};

// A module of sentence-transformers is {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}.
class ModulesReader final : public DeclarationReader {
  using DeclarationReader::DeclarationReader;

  void take(const Value& value) override {
    DeclarationReader::take(value);
    if (value.depth != 2 || value.type != Type::string) return;
    if (value.key == "path") path_ = value.text;
    if (value.key == "type") type_ = value.text.substr(value.text.rfind('.') + 1);
  }

  void leave(std::size_t depth) override {
    DeclarationReader::leave(depth);
    if (depth != 1) return;
    constexpr const char* weighted = "Transformer Dense LayerNorm CNN LSTM StaticEmbedding WordEmbeddings CLIPModel";
    add_component(path_ == "." ? "" : path_, lens::has_word(weighted, type_), modules_file);
    path_ = type_ = "";
  }

  std::string path_;
  std::string type_;
};

// Also picks the settings that a report shows.
class ConfigReader final : public DeclarationReader {
  using DeclarationReader::DeclarationReader;

  static constexpr std::size_t max_metadata_entries = 128;
  static constexpr std::size_t max_text_bytes = 64;

  void take(const Value& value) override {
    DeclarationReader::take(value);
    if (value.depth == 1) {
      const bool is_tower = lens::has_word("text_config vision_config audio_config", value.key);
      tower_ = is_tower && value.type == Type::object ? std::string(value.key) + '.' : "";
      if (value.key == "transformers_weights") document.weights_file = value.type == Type::string ? value.text : "";
      document.names_a_class |= lens::has_word("model_type _class_name", value.key);
    }
    const bool is_setting = value.depth == 1 || (value.depth == 2 && !tower_.empty() && value.type == Type::natural);
    if (is_setting && document.metadata.size() < max_metadata_entries && describes_architecture(value)) {
      document.metadata[fmt::format("{}{}{}", lens::metadata_key::config_prefix, tower_, value.key)] =
          json_walk::spelling(value);
    }
  }

  // Only known kinds of key pass: a config also holds paths, generation settings and whatever a script added.
  static bool describes_architecture(const Value& value) {
    if (value.key.size() > max_text_bytes || value.text.size() > max_text_bytes) return false;
    if (value.type == Type::string) {
      return lens::has_word("model_type dtype torch_dtype hidden_act activation_function peft_type", value.key);
    }
    if (value.type != Type::natural && value.type != Type::number && value.type != Type::boolean) return false;
    constexpr std::array topics{"layer",   "block",        "depth", "hidden", "head", "expert", "moe",  "dense",
                                "vocab",   "intermediate", "embd",  "embed",  "dim",  "width",  "rank", "channels",
                                "n_inner", "n_positions",  "patch", "bias",   "rope", "window", "lora"};
    if (value.key.find("drop") != std::string_view::npos || value.key.starts_with("output_")) return false;
    return value.key == "r" || value.key.starts_with("d_") ||
           std::ranges::any_of(topics, [&](const char* topic) { return value.key.find(topic) != value.key.npos; });
  }

  std::string tower_;  // a multimodal model describes each of its towers in an object of its own
};

// The state of transformers' Trainer.
class ProgressReader final : public DocumentReader {
 public:
  explicit ProgressReader(std::string file) : file_(std::move(file)) {}

 private:
  void take(const Value& value) override {
    if (value.depth == 1) in_log_ = value.key == "log_history";
    if (value.type != Type::natural && value.type != Type::number) return;
    if ((value.depth == 1 &&
         (value.key == lens::metadata_key::epoch || value.key == lens::metadata_key::global_step)) ||
        (value.depth == 3 && in_log_ && value.key == lens::metadata_key::loss)) {
      document.metadata[std::string(value.key)] = json_walk::spelling(value);
    }
  }

  void leave(std::size_t depth) override {
    if (depth > 0) return;
    std::string members;
    for (const auto& [key, json] : document.metadata)
      members += fmt::format("{}\"{}\":{}", members.empty() ? "" : ",", key, json);
    document.declarations.push_back({lens::document_name::state, file_, '{' + members + '}'});
  }

  std::string file_;
  bool in_log_ = false;
};

class TokenizerReader final : public DocumentReader {
 public:
  TokenizerReader(Tokens::Kind kind, const std::string& file) { document.tokens = {kind, file}; }

 private:
  void take(const Value& value) override { collector_.visit(value); }
  void leave(std::size_t depth) override { collector_.leave(depth); }

  TokenCollector collector_{document.tokens};
};

std::unique_ptr<DocumentReader> reader_of(std::string_view name, const std::string& file) {
  if (name == pipeline_file) return std::make_unique<PipelineReader>();
  if (name == modules_file) return std::make_unique<ModulesReader>(lens::document_name::modules, file);
  if (name == trainer_state_file) return std::make_unique<ProgressReader>(file);
  if (const Tokens::Kind kind = kind_of_tokens(name); kind != Tokens::Kind::none)
    return std::make_unique<TokenizerReader>(kind, file);
  namespace known = lens::document_name;
  const std::string_view stem = name.substr(0, name.rfind('.'));
  if (stem == known::config || stem == known::adapter_config) return std::make_unique<ConfigReader>(stem, file);
  if (stem == known::quantize_config || stem == known::hf_quant_config)
    return std::make_unique<DeclarationReader>(stem, file);
  // Early versions of AWQ gave that file another name.
  if (stem == "quant_config") return std::make_unique<DeclarationReader>(known::quantize_config, file);
  return std::make_unique<DocumentReader>();
}

}  // namespace

bool begins_like_an_index(std::string_view head) {
  const std::string text = encoding::to_utf8(head);
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string::npos && text[start] == '{' && text.find("\"weight_map\"") != std::string::npos;
}

Index read_index(const lens::Source& source) {
  IndexReader reader;
  // Pages that are never used cost nothing, and a usual entry takes more text than this.
  constexpr std::size_t least_entry_bytes = 40;
  reader.index.entries.reserve(std::min<std::uint64_t>(source.size() / least_entry_bytes, max_indexed_tensors));
  std::optional<lens::Finding> fault = walk(source, "The shard index", reader);
  find_positions(reader.index);
  if (!reader.has_map) reader.fault = "has no 'weight_map', which names the file of each tensor";
  if (!fault && !reader.fault.empty())
    fault = fault_in(source, lens::rule_id::malformed, "weight-map", fmt::format("The shard index {}.", reader.fault));
  reader.index.fault = std::move(fault);
  return std::move(reader.index);
}

Document read_document(const lens::Source& source, std::string_view name) {
  const std::unique_ptr<DocumentReader> reader = reader_of(name, source.name());
  Document& document = reader->document;
  document.fault = walk(source, name, *reader);
  // Only these two may be lists.
  const bool is_list = reader->root == Type::array && (name == modules_file || name == "vocab.json");
  if (!document.fault && reader->root != Type::object && !is_list) {
    document.fault =
        fault_in(source, lens::rule_id::malformed, "root", fmt::format("{} is JSON, but holds no settings.", name));
  }
  if (document.fault) document.declarations.clear();
  std::ranges::sort(document.components);
  return std::move(document);
}

std::string read_whole(const lens::Source& source) {
  if (source.size() > max_document_bytes) {
    throw lens::unsupported(
        fmt::format("{} is larger than {} MiB, the limit for a file beside the weights. Name the weight files instead.",
                    source.name(), max_document_bytes >> 20));
  }
  return source.read(0, source.size());
}

std::optional<lens::Finding> find_placeholder(const lens::Source& source, std::string_view bytes) {
  if (bytes.empty()) return fault_in(source, lens::rule_id::empty_file, "", "The file is empty.");
  if (bytes.starts_with("version https://git-lfs")) {
    lens::Finding pointer = fault_in(source, lens::rule_id::not_a_checkpoint, "lfs", "The file is a Git LFS pointer.");
    pointer.advice = "Run 'git lfs install' and 'git lfs pull' in the repository, or download the file itself.";
    return pointer;
  }
  if (bytes.find_first_not_of('\0') == bytes.npos)
    return fault_in(source, lens::rule_id::not_a_checkpoint, "zeros", "The file holds only zeros.");
  if (bytes.starts_with("<!DOCTYPE html") || bytes.starts_with("<!doctype html")) {
    return fault_in(source, lens::rule_id::not_a_checkpoint, "web-page", "The file is a web page.");
  }
  return std::nullopt;
}

lens::Finding fault_in(const lens::Source& source, const char* rule, std::string key, std::string message) {
  return {.rule = rule,
          .message = std::move(message),
          .advice = "Download or copy this file again, or save the model again.",
          .file = source.name(),
          .key = std::move(key)};
}

}  // namespace model_folder
