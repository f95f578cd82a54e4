#include "lib/torch/values.hpp"

#include <algorithm>

#include "lib/pickle/bytes.hpp"
#include "lib/torch/calls.hpp"
#include "lib/torch/lists.hpp"
#include "lib/torch/opaque.hpp"
#include "lib/torch/unsafe.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

// Shorter lists are settings, such as Adam's betas or an image's mean.
constexpr std::uint64_t min_floats = 16;
constexpr std::uint64_t min_floats_by_key = 256;
// More than the state of Python's random generator has.
constexpr std::uint64_t min_integers = 1024;
constexpr std::size_t max_scattered_floats = 4096;
constexpr std::uint64_t max_scattered_bytes = 16 << 10;
constexpr std::size_t min_scattered_text_bytes = 129;  // more than a digest in hexadecimal
constexpr std::size_t max_short_lists = 1 << 16;
constexpr std::size_t max_keys_of_a_log_entry = 64;

constexpr std::uint64_t free_steps = 1 << 22;
constexpr std::uint64_t steps_per_opcode = 8;
constexpr std::uint64_t path_bytes_per_step = 16;
constexpr std::uint64_t more_steps_per_scalar = 3;
constexpr std::uint64_t max_steps = 1 << 27;

bool may_be_weights(Topic topic) { return topic == Topic::unknown || topic == Topic::optimizer; }

// Such as {"step": 10, "loss": 0.4, "grad_norm": 1.2}.
bool is_log_entry(const Node& dict) {
  const Node::Items entries = dict.entries();
  if (entries.size() > 2 * max_keys_of_a_log_entry) return false;
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i]->text() == "step" || entries[i]->text() == "epoch") return true;
    if (topic_of(entries[i]->text()) == Topic::record) return true;
  }
  return false;
}

// "fc.bias", but not "class_weights".
bool has_key_of_weights(std::string_view path) {
  const std::string words = words_of(path.substr(path.rfind('.') + 1));
  return std::ranges::count(words, ' ') == 2 && names_weights(words);
}

}  // namespace

Values::Values(const pickle::Document& document, NameBudget& names)
    : names_(names), spare_steps_(std::min(free_steps + steps_per_opcode * document.opcode_count(), max_steps)) {}

bool Values::take(const Node& node, const std::string& path, Topic owner) {
  if (node.is_string() || pickle::Bytes::of(node)) {
    take_string(node, path, owner);
    return true;
  }
  if (node.is(Kind::object)) pass_over_code(node);
  if (take_list(node, path, owner)) return true;
  take_floats(node, path, owner);
  return false;
}

// What is handed to `exec` and its kin is no model, and must not turn `unsafe-pickle` into a mere doubt.
void Values::pass_over_code(const Node& call) {
  constexpr std::size_t max_arguments = 16;
  for (std::size_t i = 0; i < std::min(call.arguments().items().size(), max_arguments); ++i) {
    const auto bytes = pickle::Bytes::of(call.arguments()[i]);
    const Node& string = bytes ? bytes->string() : call.arguments()[i];
    if (string.size_bytes() >= min_named_model_bytes && is_unsafe(resolve(call.callable()))) strings_.insert(&string);
  }
}

bool Values::take_list(const Node& node, const std::string& path, Topic owner) {
  const auto shape = list_shape(node);
  if (!shape) return false;
  std::uint64_t count = 1;
  for (const std::uint64_t length : *shape) count = std::min(count * length, max_steps + 1);
  const bool is_dict = is_mapping(node);
  if (is_dict && count < min_floats_by_key) return false;
  spend(count);
  const ListOf content = list_content(node, *shape, [&] { spend(more_steps_per_scalar); });
  if (content == ListOf::other) return false;
  // An optimizer numbers its parameters, and a vocabulary its words.
  if (content == ListOf::integers && (count < min_integers || is_dict)) return true;

  const Topic topic = topic_at(path, owner);
  if (content == ListOf::integers) {
    if (topic == Topic::unknown) leaves_.push_back(leaf(node, path, Form::list, topic));
  } else if (count >= min_floats) {
    const bool is_read = may_be_weights(topic) || names_weights(path);
    leaves_.push_back(leaf(node, path, is_read ? Form::list : Form::log, topic));
  } else if (topic == Topic::unknown && has_key_of_weights(path)) {
    leaves_.push_back(leaf(node, path, Form::list, topic));
  } else if (topic == Topic::unknown) {
    if (node.is(Kind::list) && short_lists_.size() < max_short_lists) {
      short_lists_.push_back(leaf(node, path, Form::list, topic));
    }
    return false;
  }
  return true;
}

void Values::take_string(const Node& node, const std::string& path, Topic owner) {
  const auto bytes = pickle::Bytes::of(node);
  const Node& string = bytes ? bytes->string() : node;
  if (string.size_bytes() < (bytes ? min_opaque_bytes : min_scattered_text_bytes)) return;
  if (!strings_.insert(&string).second) return;
  if (!string.is_loaded()) return leaves_.push_back(leaf(node, path, Form::string, topic_at(path, owner)));

  const std::string content = bytes ? bytes->loaded().value_or("") : std::string(string.text());
  const Topic topic = topic_at(path, owner);
  if ((bytes && begins_like_a_file(content)) || Opaque{path, topic, content.size(), content}.could_hold_weights()) {
    leaves_.push_back(leaf(node, path, Form::string, topic));
  } else if (may_be_weights(topic) && looks_like_data(content, topic)) {
    scattered_bytes_ += content.size();
    note_scattered(path);
  }
}

void Values::take_floats(const Node& container, const std::string& path, Topic owner) {
  if (scattered_floats_.size() >= max_scattered_floats) return;
  const Node::Items items = container.entries().empty() ? container.items() : container.entries();
  const auto is_new = [&](const Node* item) {
    const auto value = float_value(*item);
    return value && !scattered_floats_.contains(*value);
  };
  if (owner != Topic::unknown || std::ranges::none_of(items, is_new)) return;
  if (logged_.contains(&container) || topic_at(path, owner) != Topic::unknown) return;
  if (is_log_entry(container)) {
    for (const Node* item : items) {
      const std::size_t size = item->items().size() + item->entries().size() / 2;
      if (size > 0 && size <= max_keys_of_a_log_entry) logged_.insert(item);
    }
    return;
  }
  for (const Node* item : items) {
    if (scattered_floats_.size() < max_scattered_floats && is_new(item)) scattered_floats_.insert(*float_value(*item));
  }
  // Settings at the root would hide where the bulk is.
  if (scattered_floats_.size() > max_scattered_floats / 2) note_scattered(path);
}

void Values::note_scattered(const std::string& path) {
  if (!scattered_path_) scattered_path_ = path;
  std::string& shared = *scattered_path_;
  while (!shared.empty() && shared != path && !path.starts_with(shared + '.')) {
    shared.resize(shared.find('.') == std::string::npos ? 0 : shared.rfind('.'));
  }
}

Topic Values::topic_at(const std::string& path, Topic owner) {
  spend(path.size() / path_bytes_per_step);
  return std::max(owner, topic_of(path));
}

Leaf Values::leaf(const Node& node, const std::string& path, Form form, Topic topic) {
  check_name(path);
  return {names_.spend(path.empty() ? "tensor" : path), &node, Role::tensor, form, topic};
}

void Values::spend(std::uint64_t steps) {
  if (steps > spare_steps_) {
    throw lens::unsupported(
        "its lists are above the limit of 2^27 numbers, or repeat their rows too often. Save them as arrays.");
  }
  spare_steps_ -= steps;
}

std::vector<Leaf> Values::finish() {
  // A model that is kept in lists has short ones too, such as the bias of its last layer.
  const auto is_matrix = [](const Leaf& leaf) {
    return leaf.form == Form::list && leaf.topic == Topic::unknown && list_shape(*leaf.node)->size() > 1;
  };
  if (std::ranges::any_of(leaves_, is_matrix)) {
    // The rows of a short matrix follow it.
    std::string whole;
    for (Leaf& leaf : short_lists_) {
      if (!whole.empty() && leaf.name.starts_with(whole)) continue;
      whole = leaf.name + '.';
      leaves_.push_back(std::move(leaf));
    }
  }
  if (scattered_floats_.size() >= max_scattered_floats || scattered_bytes_ >= max_scattered_bytes) {
    leaves_.push_back(leaf(Node::none(), scattered_path_.value_or(""), Form::scattered, Topic::unknown));
  }
  return std::move(leaves_);
}

}  // namespace torch
