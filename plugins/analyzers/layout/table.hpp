// The `architectures` section of a config: which setting gives which axis of which role. See docs/loading.md.
#pragma once

#include <lens/sdk/config.hpp>
#include <map>
#include <string>
#include <vector>

namespace lens::layout {

using Names = std::vector<std::string>;

// "attention_bias", which must be set, or "model_type = gpt2 gptj", which must match one of these globs.
struct Condition {
  std::string key;
  Names values;
};

struct Conditions {
  std::vector<Condition> when;    // all of them
  std::vector<Condition> unless;  // none of them
};

// Each name is a number, a size, or a glob for keys. Products and quotients bind tighter than sums.
struct Formula {
  struct Operand {
    char operation;  // that joins it to what came before
    std::string name;
  };
  std::vector<Operand> operands;
};

struct Size {
  Conditions conditions;
  std::vector<Formula> from;     // any of them may be meant
  std::vector<Formula> assumed;  // where the config has none of those
  std::vector<Formula> further;  // may be meant too, but do not give the size by themselves
  bool may_be_padded = false;
  bool is_unknown = false;
};

struct Role {
  std::string name;
  std::string example;  // its first module
  Conditions conditions;
  std::vector<Formula> shape;  // of the weight. A bias has the first axis.
  bool is_outside = false;     // of the layers
  bool may_be_transposed = false;
  bool is_optional = false;  // one layer may go without it
};

struct Need {
  Conditions conditions;
  Names roles;  // any of them will do
  Names given;  // if one of these is there
  bool is_per_module = false;
};

// Modules of a layer that come together.
struct Companions {
  Conditions conditions;
  Names names;  // each must be in some layer
  Names given;  // if one of these is
};

// The words in the names of tensors that a nested config describes.
struct Tower {
  Names words;
  bool is_main = false;  // also describes what no word claims
};

// A part of a model, such as its decoder, that shows by one of these words in the names of its layers.
struct Branch {
  Conditions conditions;
  Names words;
};

struct Wrapper {
  Conditions conditions;
  Names names;
  bool is_leading = false;
  Names around;  // modules that are at the top, so that whatever else holds the whole model is a wrapper
  Names except;
};

// What keeps a tokenizer's ids from reaching the embedding.
struct TokenizerRules {
  std::vector<Formula> placeholders;  // keys that name such ids
  std::vector<Condition> skip;        // any of them
};

struct Table {
  std::multimap<std::string, Size, std::less<>> sizes;
  std::vector<Role> roles;
  std::multimap<std::string, std::size_t, std::less<>> roles_by_module;
  std::vector<Need> needs;
  std::vector<Companions> companions;
  std::vector<Branch> branches;
  std::vector<Tower> towers;
  std::vector<Wrapper> wrappers;
  TokenizerRules tokenizer;
  Names lists;                    // if there are any, only these hold the model's layers
  std::vector<Condition> untied;  // a model that meets one ignores `tie_word_embeddings`
  std::vector<Condition> skip;    // the table does not describe a model that meets one

  // Adds to what earlier configs gave. `inner` is a further key that the section may have.
  void read(const ConfigNode& section, const std::string& inner = {});
};

// The parts of a text between any of these characters.
Names split(std::string_view text, std::string_view separators);

}  // namespace lens::layout
