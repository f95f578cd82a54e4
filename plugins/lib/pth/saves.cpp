#include "lib/pth/saves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "lib/torch/lists.hpp"
#include "lib/torch/numpy.hpp"

namespace pth {
namespace {

using pickle::Kind;
using pickle::Node;
using torch::Topic;

// A side file's name begins or ends with one of these, or is one of the next.
constexpr std::string_view side_names =
    "optimizer optimizers optimiser optim optim_states opt_state scheduler schedulers sched scaler rng rng_state "
    "rng_states random_state random_states sampler dataloader dl_state_dict custom_checkpoint training_args "
    "training_state trainer_state extra_state tokenizer history";
constexpr std::string_view whole_side_names = "args config hparams opt meta common data vocab metrics log losses";
constexpr std::string_view save_names = "checkpoint ckpt last latest best final epoch weights adapter";

// How a key for the model ends.
constexpr std::string_view model_keys = "model models state_dict model_state net network module weights params";
constexpr std::string_view counter_keys = "epoch epochs step steps iter iteration it updates best";

// Two keys that together tell the state of an optimizer, a scheduler, a gradient scaler or random generators.
constexpr auto side_keys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"state", "param_groups"},
    {"last_epoch", "base_lrs"},
    {"last_epoch", "_last_lr"},
    {"last_epoch", "patience"},
    {"_schedulers", "_last_lr"},
    {"base_values", "param_group_field"},
    {"scale", "growth_factor"},
    {"python", "numpy"},
    {"random_state", "torch_manual_seed"},
    {"bit_generator", "state"},
});

constexpr std::size_t max_slot_entries = 64;

std::string words_of_file(const lens::Source& source) {
  std::string name = source.name();
  name.erase(0, name.rfind('/') + 1);
  return torch::words_of(name.substr(0, name.rfind('.')));
}

bool has_side_name(std::string words, const lens::Source& source) {
  if (words.ends_with(" rank ")) words.resize(words.size() - std::string_view("rank ").size());
  // BasicSR calls its training state 5000.state.
  return source.name().ends_with(".state") || torch::starts_with_phrase(words, side_names) ||
         torch::ends_with_phrase(words, side_names) ||
         (std::ranges::count(words, ' ') == 2 && torch::has_phrase(words, whole_side_names));
}

bool is_state_of_training(Topic topic) { return topic > Topic::record; }

// Whether the object as a whole is what a trainer keeps beside a model.
bool is_side_object(const Node& root) {
  if (torch::topic_of(root) != Topic::unknown || root[0].text() == "MT19937") return true;
  constexpr std::size_t python_random_words = 625;
  if (root.is(Kind::tuple) && root[1].items().size() == python_random_words && root[1][0].integer()) return true;
  const Node& dict = root.entries().empty() ? root.state() : root;
  return std::ranges::any_of(side_keys, [&](const auto& keys) {
    return !dict.find(keys.first).is(Kind::none) && !dict.find(keys.second).is(Kind::none);
  });
}

// The keys of a dict at the root.
struct Keys {
  bool has_state = false;  // of an optimizer, a scheduler or a random generator
  std::string empty_model;
  bool is_surely_empty = false;  // None may be a part that the model does without, and `params` may be settings

  explicit Keys(const Node& root) { look(root, ""); }

 private:
  static bool is_dict(const Node& node) { return node.is(Kind::dict) || node.callable().name() == "OrderedDict"; }

  static bool is_hollow(const Node& node, int depth) {
    if (!is_dict(node) && !node.is(Kind::list)) return node.is(Kind::none);
    const Node::Items values = is_dict(node) ? node.entries() : node.items();
    if (values.size() > (depth > 0 ? max_slot_entries : 0) || !node.arguments()[0].items().empty()) return false;
    for (std::size_t i = is_dict(node) ? 1 : 0; i < values.size(); i += is_dict(node) ? 2U : 1U) {
      if (!is_hollow(*values[i], depth - 1)) return false;
    }
    return true;
  }

  void look(const Node& dict, const std::string& prefix) {
    const Node::Items entries = dict.entries();
    if (entries.size() > 2 * max_slot_entries) return;
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const std::string key(entries[i]->text());
      const Node& value = *entries[i + 1];
      const Topic topic = torch::topic_of(key);
      // A save keeps an optimizer whole under one key. Moments under dotted names were picked out on purpose.
      const bool is_picked = topic == Topic::optimizer && !is_dict(value) && key.find('.') != std::string::npos;
      has_state = has_state || (is_state_of_training(topic) && !is_picked);
      if (topic != Topic::unknown || key == "scaler") continue;
      if (torch::ends_with_phrase(torch::words_of(key), model_keys) && is_hollow(value, 2)) {
        if (!is_surely_empty) empty_model = prefix + key;
        is_surely_empty = is_surely_empty || (is_dict(value) && !key.ends_with("params"));
      } else if (prefix.empty() && !key.empty()) {
        look(value, key + '.');
      }
    }
  }
};

// Nothing where it is not known, as for bytes.
std::optional<torch::Shape> shape_of(const torch::Leaf& leaf) {
  if (leaf.form != torch::Form::tensor) return torch::list_shape(*leaf.node);
  try {
    if (const auto array = torch::numpy::Array::of(*leaf.node)) return array->read_shape();
    if (auto view = torch::read_view(torch::Call::of(*leaf.node))) return std::move(view->shape);
  } catch (const lens::Error& error) {
    // These have been reported with the tensor.
    if (!pickle::is_about_content(error)) throw;
  }
  return std::nullopt;
}

bool is_scalar(const torch::Shape& shape) {
  return std::ranges::all_of(shape, [](std::uint64_t length) { return length == 1; });
}

// A count, a score or JAX's random key, as a trainer keeps them.
bool is_tally(const torch::Leaf& leaf) {
  const auto shape = shape_of(leaf);
  if (shape == torch::Shape{2} && torch::has_phrase(torch::words_of(leaf.name), "key")) return true;
  if (!shape || !is_scalar(*shape) || torch::names_weights(leaf.name)) return false;
  return torch::topic_of(leaf.name) != Topic::unknown || torch::has_phrase(torch::words_of(leaf.name), counter_keys);
}

// Beside a model that is surely empty, a vector is no other model unless its name says so.
bool may_be_model(const torch::Leaf& leaf, bool needs_matrix) {
  const Topic topic = torch::topic_of(leaf.name);
  if (leaf.role == torch::Role::bookkeeping || topic == Topic::optimizer || is_tally(leaf)) return false;
  if (torch::names_weights(leaf.name)) return true;
  const auto shape = shape_of(leaf);
  if (!shape) return topic != Topic::random;
  // A module may be called `score`, `loss` or `tokenizer`, but a trainer's logs have one axis.
  if (topic != Topic::unknown)
    return (topic == Topic::record || topic == Topic::tokenizer) && shape->size() > 1 && !needs_matrix;
  return !needs_matrix || shape->size() > 1;
}

}  // namespace

void judge_save(const Pickle& pickle, std::span<const torch::Leaf> leaves, lens::Catalog& catalog) {
  const Keys keys(pickle.root);
  const bool is_side_content = is_side_object(pickle.root);
  const bool has_model = std::ranges::any_of(leaves, [&](const torch::Leaf& leaf) {
    if (is_side_content && leaf.name.starts_with("state.")) return false;
    return may_be_model(leaf, is_side_content || keys.is_surely_empty);
  });
  if (has_model) return;

  const std::string words = words_of_file(pickle.source);
  const bool may_be_side = !keys.is_surely_empty && !torch::has_phrase(words, "model");
  if (may_be_side &&
      (has_side_name(words, pickle.source) || (is_side_content && !torch::has_phrase(words, save_names)))) {
    return catalog.mark_side();
  }

  // The host reports a file without any tensor. One of scores or predictions alone never was a training save.
  const bool is_save = is_side_content || keys.has_state || !keys.empty_model.empty();
  if (leaves.empty() || !(is_save || std::ranges::all_of(leaves, is_tally))) return;
  catalog.mark_side();
  catalog.add(lens::Finding{
      .rule = lens::rule_id::no_tensors,
      .message = fmt::format("the file holds no model, only training state such as '{}'{}", leaves.front().name,
                             keys.empty_model.empty() ? "" : fmt::format(": '{}' is empty", keys.empty_model)),
      .file = pickle.source.name(),
      .key = "no-model"});
}

}  // namespace pth
