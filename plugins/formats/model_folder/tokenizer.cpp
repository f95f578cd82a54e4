#include "tokenizer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include <lens/sdk/tensor.hpp>

#include "companions.hpp"
#include "lib/numbering/numbering.hpp"

namespace model_folder {
namespace {

using json_walk::Type;

constexpr std::size_t max_token_bytes = 64;
constexpr std::size_t max_added_tokens = 1 << 16;

// The one that transformers prefers, unless another with the same claim has another size.
const Tokens* vocabulary_of(std::span<const Tokens> files) {
  const auto best = std::ranges::min_element(files, {}, &Tokens::kind);
  if (best == files.end() || best->kind > Tokens::Kind::sentencepiece || !best->last) return nullptr;
  const auto differs = [&](const Tokens& other) {
    return other.kind == best->kind && (!other.last || other.last->id != best->last->id);
  };
  return std::ranges::any_of(files, differs) ? nullptr : &*best;
}

}  // namespace

void Tokens::take(std::uint64_t id, std::string_view text) {
  // The tokenizers library holds an id in 32 bits.
  if (id > UINT32_MAX || (last && id < last->id)) return;
  if (!last) last.emplace();
  last->id = id;
  last->text = text.size() <= max_token_bytes ? text : "";
}

Tokens::Kind kind_of_tokens(std::string_view name) {
  if (name == "tokenizer.json") return Tokens::Kind::whole;
  if (name == "vocab.json" || name == "vocab.txt") return Tokens::Kind::vocabulary;
  if (name == "tokenizer_config.json") return Tokens::Kind::settings;
  if (name == "added_tokens.json") return Tokens::Kind::added;
  return sentencepiece_files.has_name(name) ? Tokens::Kind::sentencepiece : Tokens::Kind::none;
}

void TokenCollector::visit(const json_walk::Value& value) {
  if (tokens_.kind == Tokens::Kind::whole) {
    visit_whole(value);
  } else if (tokens_.kind == Tokens::Kind::settings) {
    visit_settings(value);
  } else if (value.depth == 1 && value.type == Type::natural && !value.key.empty()) {
    tokens_.take(value.natural, value.key);
  }
}

// {"added_tokens": [{"id": 5, "content": "a"}], "model": {"vocab": {"a": 5} or [["a", -1.5]]}}
void TokenCollector::visit_whole(const json_walk::Value& value) {
  if (value.depth == 1) section_ = value.key;
  if (value.depth <= 2) in_vocabulary_ = section_ == "model" && value.key == "vocab";
  if (in_vocabulary_) {
    if (value.depth == 3 && value.type == Type::natural) tokens_.take(value.natural, value.key);
    if (value.depth == 3 && value.type == Type::array) id_ = value.index;
    if (value.depth == 4 && value.index == 0 && id_) tokens_.take(*std::exchange(id_, {}), value.text);
  } else if (value.depth == 3 && section_ == "added_tokens") {
    if (value.key == "id" && value.type == Type::natural) id_ = value.natural;
    if (value.key == "content") text_ = value.text;
  }
}

// {"added_tokens_decoder": {"5": {"content": "a"}}, "image_token": "a"}
void TokenCollector::visit_settings(const json_walk::Value& value) {
  if (value.depth == 1) section_ = value.key;
  if (section_ == "added_tokens_decoder") {
    if (value.depth == 2) id_ = lens::numbering::number(value.key);
    if (value.depth == 3 && value.key == "content") text_ = value.text;
  } else if (value.depth <= 2 && lens::has_word("image_token video_token audio_token", value.key) &&
             value.type == Type::string && tokens_.placeholders.size() < max_added_tokens) {
    tokens_.placeholders.emplace(value.text);
  }
}

void TokenCollector::leave(std::size_t depth) {
  if (depth != 2) return;
  if (id_ && !text_.empty()) {
    tokens_.take(*id_, text_);
    if (tokens_.added.size() < max_added_tokens) tokens_.added[text_] = *id_;
  }
  id_.reset();
  text_.clear();
}

void take_lines(std::string_view text, Tokens& tokens) {
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  if (!text.empty()) tokens.take(std::ranges::count(text, '\n'), text.substr(text.rfind('\n') + 1));
}

std::optional<TokenizerSummary> summarize(std::span<const Tokens> files) {
  const Tokens* vocabulary = vocabulary_of(files);
  if (vocabulary == nullptr) return std::nullopt;
  const auto of_kind = [&](Tokens::Kind kind) -> const Tokens& {
    static const Tokens absent;
    const auto found = std::ranges::find(files, kind, &Tokens::kind);
    return found != files.end() ? *found : absent;
  };
  const Tokens& settings = of_kind(Tokens::Kind::settings);
  // transformers reads added_tokens.json only where the settings do not list them.
  const Tokens& added = settings.last ? settings : of_kind(Tokens::Kind::added);
  const Tokens& top = added.last && added.last->id > vocabulary->last->id ? added : *vocabulary;

  std::string json = fmt::format(R"({{"size":{})", top.last->id + 1);
  const std::string token = json_walk::quoted(top.last->text);
  if (!top.last->text.empty() && !json_walk::check(token)) json += R"(,"last_token":)" + token;
  std::set<std::uint64_t> ids;
  for (const std::string& placeholder : settings.placeholders) {
    for (const Tokens* tokens : {vocabulary, &settings}) {
      if (const auto found = tokens->added.find(placeholder); found != tokens->added.end()) ids.insert(found->second);
    }
  }
  return TokenizerSummary{top.file, fmt::format(R"({},"placeholders":[{}]}})", json, fmt::join(ids, ","))};
}

}  // namespace model_folder
