// How far the ids of a folder's tokenizer reach, gathered while its files are checked.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "lib/json_walk/json_walk.hpp"

namespace model_folder {

struct Token {
  std::uint64_t id = 0;
  std::string text = {};
};

// What one file holds of a tokenizer.
struct Tokens {
  // In the order in which transformers prefers them.
  enum class Kind { whole, vocabulary, sentencepiece, settings, added, none };

  Kind kind = Kind::none;
  std::string file = {};
  std::optional<Token> last = {};
  std::map<std::string, std::uint64_t> added = {};
  std::set<std::string> placeholders = {};  // for which a processor puts in a picture or a sound

  void take(std::uint64_t id, std::string_view text);
};

Tokens::Kind kind_of_tokens(std::string_view name);

// Takes the tokens from the values of a JSON file.
class TokenCollector {
 public:
  explicit TokenCollector(Tokens& tokens) : tokens_(tokens) {}

  void visit(const json_walk::Value& value);
  void leave(std::size_t depth);

 private:
  void visit_whole(const json_walk::Value& value);
  void visit_settings(const json_walk::Value& value);

  Tokens& tokens_;
  std::string section_;  // the key at depth 1
  bool in_vocabulary_ = false;
  std::optional<std::uint64_t> id_;  // of the entry that is open
  std::string text_;
};

// vocab.txt has one token a line.
void take_lines(std::string_view text, Tokens& tokens);

struct TokenizerSummary {
  std::string file;  // that holds the largest id
  std::string json;  // see `lens::document_name::tokenizer`
};

// Nothing unless the files decide which vocabulary is loaded.
std::optional<TokenizerSummary> summarize(std::span<const Tokens> files);

}  // namespace model_folder
