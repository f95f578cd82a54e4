#include "lib/torch/topics.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_map>
#include <utility>

namespace torch {
namespace {

struct TopicWords {
  Topic topic;
  std::string_view anywhere;
  std::string_view ending = {};  // of a key. "log" is a record, and "log_probs" is not.
};

constexpr auto topic_words = std::to_array<TopicWords>({
    {Topic::optimizer,
     "optimizer optimizers optimiser optim optims opt_state opt_states param_groups exp_avg momentum_buffer"},
    {Topic::random, "rng rngs prng random_state random_states random_seed manual_seed np_random bit_generator"},
    {Topic::tokenizer, "tokenizer tokenizers sp_model sentencepiece", "vocab vocabulary"},
    {Topic::schedule, "scheduler schedulers sampler dataloader data_loader grad_scaler loss_scaler", "lrs momentums"},
    {Topic::record,
     "history histories loss losses logs logger metric metrics scores accuracy accuracies acc accs perplexity ppl "
     "rewards results per_class train_stats training_stats grad_norm grad_norms learning_rates meters message_hub "
     "callbacks loops args hparams hyper_parameters hyperparameters config cfg param_grid param_distributions",
     "log hist curve curves score result lr"},
});

template <class Test>
bool any_phrase(std::string_view phrases, Test test) {
  std::string spaced;
  while (!phrases.empty()) {
    const std::string_view phrase = phrases.substr(0, phrases.find(' '));
    spaced.assign(1, ' ').append(phrase).push_back(' ');
    std::ranges::replace(spaced, '_', ' ');
    if (test(spaced)) return true;
    phrases.remove_prefix(std::min(phrase.size() + 1, phrases.size()));
  }
  return false;
}

using TopicIndex = std::unordered_map<std::string, Topic>;

// The phrases between spaces. An ending is followed by a dot.
TopicIndex index_topics() {
  TopicIndex index;
  for (const TopicWords& entry : topic_words) {
    any_phrase(entry.anywhere, [&](const std::string& phrase) { return !index.emplace(phrase, entry.topic).second; });
    any_phrase(entry.ending,
               [&](const std::string& phrase) { return !index.emplace(phrase + '.', entry.topic).second; });
  }
  return index;
}

Topic topic_of_key(std::string_view key) {
  static const TopicIndex index = index_topics();
  const std::string words = words_of(key);
  Topic topic = Topic::unknown;
  const auto look_up = [&](const std::string& phrase) {
    if (const auto found = index.find(phrase); found != index.end()) topic = std::max(topic, found->second);
  };
  // Each word, and each pair of words.
  for (std::size_t before = 0, start = 0, end = 0; start + 1 < words.size(); before = std::exchange(start, end)) {
    end = words.find(' ', start + 1);
    look_up(words.substr(start, end + 1 - start));
    if (start > 0) look_up(words.substr(before, end + 1 - before));
    if (end + 1 == words.size()) look_up(words.substr(start) + '.');
  }
  return topic;
}

}  // namespace

std::string words_of(std::string_view path) {
  std::string words = " ";
  bool follows_lower = false;
  for (const unsigned char c : path) {
    const bool is_break = std::isalpha(c) == 0 || (follows_lower && std::isupper(c) != 0);
    if (is_break && words.back() != ' ') words += ' ';
    if (std::isalpha(c) != 0) words += static_cast<char>(std::tolower(c));
    follows_lower = std::islower(c) != 0;
  }
  if (words.back() != ' ') words += ' ';
  return words;
}

bool has_phrase(std::string_view words, std::string_view phrases) {
  return any_phrase(phrases, [&](std::string_view phrase) { return words.find(phrase) != std::string_view::npos; });
}

bool starts_with_phrase(std::string_view words, std::string_view phrases) {
  return any_phrase(phrases, [&](std::string_view phrase) { return words.starts_with(phrase); });
}

bool ends_with_phrase(std::string_view words, std::string_view phrases) {
  return any_phrase(phrases, [&](std::string_view phrase) { return words.ends_with(phrase); });
}

Topic topic_of(std::string_view path) {
  Topic topic = Topic::unknown;
  while (!path.empty()) {
    const std::string_view key = path.substr(0, path.find('.'));
    // Flax's old optimizers hold the model itself as `target`.
    topic = topic == Topic::optimizer && key == "target" ? Topic::unknown : std::max(topic, topic_of_key(key));
    path.remove_prefix(std::min(key.size() + 1, path.size()));
  }
  return topic;
}

Topic topic_of(const pickle::Node& object) {
  const std::string_view path = object.callable().path();
  const auto ends = [&](std::string_view ending) { return path.ends_with(ending); };
  if (path == "random.Random" || path.starts_with("numpy.random.")) return Topic::random;
  if (ends("Tokenizer") || ends("TokenizerFast") || ends("SentencePieceProcessor")) return Topic::tokenizer;
  return ends(".Namespace") || ends("Arguments") || ends("Args") || ends("Config") ? Topic::record : Topic::unknown;
}

bool names_weights(std::string_view path) {
  return ends_with_phrase(words_of(path),
                          "weight weights bias biases kernel coef coefs intercept intercepts embedding embeddings w b");
}

}  // namespace torch
