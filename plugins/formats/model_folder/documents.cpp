#include "documents.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include <lens/sdk/tensor.hpp>

#include "common/json_walk/json_walk.hpp"

namespace model_folder {
namespace {

using json_walk::Type;
using json_walk::Value;

// The index of a model with a trillion parameters has about 15 MB.
constexpr std::uint64_t max_document_bytes = 256 << 20;
constexpr std::size_t max_indexed_tensors = 2'000'000;  // as many as the host takes

// In JSON, anything but ASCII stands in a string, where an escape means the same.
std::string ascii_of_utf16(std::string_view bytes, bool is_big_endian) {
  std::string text;
  for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const auto first = static_cast<unsigned char>(bytes[i]);
    const auto second = static_cast<unsigned char>(bytes[i + 1]);
    const int unit = is_big_endian ? first << 8 | second : second << 8 | first;
    if (unit < 0x80) {
      text += static_cast<char>(unit);
    } else if (unit != 0xFEFF || i > 0) {
      text += fmt::format("\\u{:04x}", unit);
    }
  }
  return text;
}

// Editors and shells on Windows add a byte order mark, or save as UTF-16.
std::string as_utf8(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  if (bytes.size() < 2) return bytes;
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == '\0' && bytes[1] == '{')) return ascii_of_utf16(bytes, true);
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] == '{' && bytes[1] == '\0')) return ascii_of_utf16(bytes, false);
  return bytes;
}

lens::Finding fault_in(const lens::Source& source, std::string message, const char* rule = "malformed") {
  return {.rule = rule,
          .message = std::move(message),
          .advice = "Download or copy this file again, or save the model again.",
          .file = source.name()};
}

std::optional<lens::Finding> walk(const lens::Source& source, std::string_view what, json_walk::Visitor& visitor) {
  if (source.size() > max_document_bytes) {
    throw lens::unsupported(fmt::format("{} is larger than {} MiB, the limit for {}. Name the weight files instead.",
                                        source.name(), max_document_bytes >> 20, what));
  }
  const std::string text = as_utf8(source.read(0, source.size()));
  const auto error = json_walk::walk(text, visitor);
  if (!error) return std::nullopt;
  if (error->ends_early) {
    lens::Finding cut = fault_in(
        source, fmt::format("The JSON of {} stops unfinished after {} bytes.", what, source.size()), "truncated");
    cut.offset_bytes = source.size();
    return cut;
  }
  const std::string_view before = std::string_view(text).substr(0, error->offset_bytes);
  const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  lens::Finding fault = fault_in(source, fmt::format("The JSON of {} is not valid at line {}, column {}: {}.", what,
                                                     std::ranges::count(before, '\n') + 1, column, error->cause));
  if (text.size() == source.size()) fault.offset_bytes = error->offset_bytes;
  return fault;
}

class IndexReader final : public json_walk::Visitor {
 public:
  void visit(const Value& value) override {
    if (value.depth == 1) {
      const bool is_map = value.key == "weight_map";
      in_map_ = is_map && value.type == Type::object;
      if (is_map && !in_map_) refuse("has a 'weight_map' that is not an object");
      if (is_map && std::exchange(has_map, true)) refuse("has 'weight_map' twice");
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
    const auto known = index.shard_names.find(shard);
    shard = known != index.shard_names.end() ? *known : *index.shard_names.emplace(shard).first;
    const Promise& promise = index.promises.emplace_back(Promise{std::string(value.key), shard});
    const auto [position, is_new] = index.positions.try_emplace(promise.tensor, index.promises.size() - 1);
    if (is_new) return;
    index.promises.pop_back();
    if (std::exchange(index.promises[position->second].shard, shard) != shard)
      refuse(fmt::format("lists '{}' twice, in different files", value.key));
  }

  void refuse(std::string_view why) {
    if (fault.empty()) fault = why;
  }

  bool in_map_ = false;
};

// A component is "name": ["library", "Class"], or [null, null] when the pipeline goes without it.
class PipelineReader final : public json_walk::Visitor {
 public:
  void visit(const Value& value) override {
    if (value.depth == 1) name_ = value.type == Type::array && !value.key.starts_with('_') ? value.key : "";
    const bool is_class = value.depth == 2 && value.index == 1 && value.type == Type::string;
    if (is_class && !name_.empty() && has_weights(value.text)) components.push_back(name_);
  }

  std::vector<std::string> components;

 private:
  static bool has_weights(std::string_view type) {
    if (type.ends_with("Model")) return true;
    constexpr std::array weightless{"Tokenizer", "Scheduler", "Processor", "FeatureExtractor", "Guidance", "Guider"};
    return std::ranges::none_of(weightless, [&](const char* word) { return type.find(word) != type.npos; });
  }

  std::string name_;
};

class ConfigReader final : public json_walk::Visitor {
 public:
  void visit(const Value& value) override {
    if (value.depth == 1) {
      const bool is_tower = lens::has_word("text_config vision_config audio_config", value.key);
      tower_ = is_tower && value.type == Type::object ? std::string(value.key) + '.' : "";
    }
    const bool is_setting = value.depth == 1 || (value.depth == 2 && !tower_.empty() && value.type == Type::natural);
    if (is_setting && facts.size() < max_facts && describes_architecture(value)) {
      facts.insert_or_assign(tower_ + std::string(value.key), json_walk::spelling(value));
    }
  }

  std::map<std::string, std::string> facts;

 private:
  static constexpr std::size_t max_facts = 128;
  static constexpr std::size_t max_text_bytes = 64;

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

class ProgressReader final : public json_walk::Visitor {
 public:
  void visit(const Value& value) override {
    const bool is_number = value.type == Type::natural || value.type == Type::number;
    if (value.depth == 1 && is_number && lens::has_word("epoch global_step", value.key)) {
      facts.insert_or_assign(std::string(value.key), json_walk::spelling(value));
    }
  }

  std::map<std::string, std::string> facts;
};

}  // namespace

bool begins_like_an_index(std::string_view head) {
  std::string text(head);
  std::erase(text, '\0');  // of UTF-16
  const std::size_t start = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF\xFE\xFF");
  return start != std::string::npos && text[start] == '{' && text.find("\"weight_map\"") != std::string::npos;
}

Index read_index(const lens::Source& source) {
  IndexReader reader;
  // A table that grows is rebuilt each time, and an entry takes about this much text.
  constexpr std::size_t usual_entry_bytes = 80;
  reader.index.positions.reserve(std::min<std::uint64_t>(source.size() / usual_entry_bytes, max_indexed_tensors));
  std::optional<lens::Finding> fault = walk(source, "the shard index", reader);
  if (!reader.has_map) reader.fault = "has no 'weight_map', which names the file of each tensor";
  if (!fault && !reader.fault.empty()) fault = fault_in(source, fmt::format("The shard index {}.", reader.fault));
  reader.index.fault = std::move(fault);
  return std::move(reader.index);
}

Pipeline read_pipeline(const lens::Source& model_index) {
  PipelineReader reader;
  std::optional<lens::Finding> fault = walk(model_index, "the list of components", reader);
  std::ranges::sort(reader.components);
  reader.components.erase(std::unique(reader.components.begin(), reader.components.end()), reader.components.end());
  return {std::move(reader.components), std::move(fault)};
}

std::vector<std::pair<std::string, std::string>> read_architecture(const lens::Source& config) {
  // Python writes Infinity and NaN into configs, so one that is not JSON is no finding. It gives fewer facts.
  ConfigReader reader;
  if (config.size() <= max_document_bytes) walk(config, "the config", reader);
  return {reader.facts.begin(), reader.facts.end()};
}

std::vector<std::pair<std::string, std::string>> read_progress(const lens::Source& trainer_state) {
  // A logged loss of NaN ends the walk, but these keys come before the log.
  ProgressReader reader;
  if (trainer_state.size() <= max_document_bytes) walk(trainer_state, "the trainer's state", reader);
  return {reader.facts.begin(), reader.facts.end()};
}

}  // namespace model_folder
