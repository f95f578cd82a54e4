// What a value in a save is about, as far as the keys that lead to it tell.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lib/pickle/node.hpp"

namespace torch {

// Where a path has several, the last of these counts.
enum class Topic : std::uint8_t {
  unknown,    // and so perhaps the model
  record,     // logs, scores and settings
  schedule,   // the state of a scheduler or of a data loader
  tokenizer,  // with its vocabulary
  random,     // a generator's state
  optimizer,
};

// In lower case, each between spaces, and without numbers: "lrScheduler_0.best" is " lr scheduler best ".
std::string words_of(std::string_view path);

// `phrases` are separated by spaces, and the words of one by underscores.
bool has_phrase(std::string_view words, std::string_view phrases);
bool starts_with_phrase(std::string_view words, std::string_view phrases);
bool ends_with_phrase(std::string_view words, std::string_view phrases);

Topic topic_of(std::string_view path);
// By its class. Only settings, tokenizers and random generators are told.
Topic topic_of(const pickle::Node& object);

// Whether the path ends in a word for weights, as "loss_head.weight" does although it begins like a log.
bool names_weights(std::string_view path);

}  // namespace torch
