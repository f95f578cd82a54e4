#include "lib/pickle/arena.hpp"

#include <algorithm>
#include <new>
#include <string>
#include <utility>

namespace pickle {
namespace {

constexpr std::int64_t shared_integers = 256;

}  // namespace

Arena::Arena(Limits limits)
    : limits_{std::min(limits.uncounted_bytes, share_of_process_limit()),
              std::min(limits.counted_bytes, share_of_process_limit())},
      allowed_bytes_(limits_.uncounted_bytes) {}

void Arena::begin(Count count) {
  if (limits_.counted_bytes <= limits_.uncounted_bytes) return;
  count_ = std::move(count);
  allowed_bytes_ = limits_.uncounted_bytes / 2;
}

void Arena::allow_more(std::uint64_t total_bytes) {
  if (const Count count = std::exchange(count_, nullptr)) {
    // The count is an estimate, and what passes it must not be refused later, when that would cost more memory.
    const std::uint64_t after_count = std::min(2 * limits_.counted_bytes, share_of_process_limit());
    allowed_bytes_ = count(limits_.counted_bytes) ? after_count : limits_.uncounted_bytes;
  }
  if (total_bytes > allowed_bytes_) throw TooLarge::objects(allowed_bytes_);
}

void* Arena::allocate(std::size_t bytes) {
  charge(bytes);
  return memory_.allocate(bytes, alignof(Node));
}

Node* Arena::make(Kind kind) {
  Node* node = new (allocate(sizeof(Node))) Node();
  node->kind_ = kind;
  node->id_ = node_count_++;
  return node;
}

Node* Arena::none() {
  if (none_ == nullptr) none_ = make(Kind::none);
  return none_;
}

Node* Arena::boolean(bool value) {
  Node*& node = booleans_[value ? 1 : 0];
  if (node == nullptr) {
    node = make(Kind::boolean);
    node->integer_ = value ? 1 : 0;
  }
  return node;
}

Node* Arena::integer(std::int64_t value) {
  Node* unshared = nullptr;
  small_integers_.resize(shared_integers);
  Node*& node = value >= 0 && value < shared_integers ? small_integers_[static_cast<std::size_t>(value)] : unshared;
  if (node == nullptr) {
    node = make(Kind::integer);
    node->integer_ = value;
  }
  return node;
}

Node* Arena::real(double value) {
  Node* node = make(Kind::real);
  node->real_ = value;
  return node;
}

Node* Arena::unloaded_string(Kind kind, std::uint64_t size_bytes, std::uint64_t offset_bytes) {
  Node* node = make(kind);
  node->offset_ = offset_bytes;
  node->size_ = size_bytes;
  return node;
}

Node* Arena::string(Kind kind, std::string_view content, std::uint64_t offset_bytes) {
  Node* node = unloaded_string(kind, content.size(), offset_bytes);
  if (!content.empty()) {
    auto* characters = static_cast<char*>(allocate(content.size()));
    content.copy(characters, content.size());
    node->characters_ = characters;
  }
  return node;
}

Node* Arena::global(std::string_view module, std::string_view name) {
  return string(Kind::global, std::string(module).append(".").append(name), module.size());
}

Node* Arena::container(Kind kind, Values values) {
  const bool is_empty_tuple = kind == Kind::tuple && values.empty();
  if (is_empty_tuple && empty_tuple_ != nullptr) return empty_tuple_;
  Node* node = make(kind);
  if (is_empty_tuple) empty_tuple_ = node;
  node->capacity_ = 0;
  node->items_ = nullptr;
  extend(*node, values);
  return node;
}

Node* Arena::object(const Node* callable, const Node* arguments) {
  Node* node = make(Kind::object);
  node->callable_ = callable;
  node->arguments_ = arguments;
  node->filling_ = nullptr;
  return node;
}

Node* Arena::persistent(const Node* id) {
  Node* node = make(Kind::persistent);
  node->target_ = id;
  return node;
}

Node::Filling& Arena::filling_of(Node& object) {
  if (object.filling_ == nullptr) {
    object.filling_ = new (allocate(sizeof(Node::Filling))) Node::Filling{&Node::none(), nullptr, nullptr};
  }
  return *object.filling_;
}

void Arena::extend(Node& container, Values values) {
  if (container.size_ + values.size() > container.capacity_) {
    container.capacity_ = std::max(container.size_ + values.size(), container.capacity_ * 2);
    auto* items = static_cast<const Node**>(allocate(container.capacity_ * sizeof(void*)));
    std::copy_n(container.items_, container.size_, items);
    container.items_ = items;
  }
  for (const Node* value : values) container.items_[container.size_++] = value;
}

bool Arena::append(Node& target, Values values) {
  if (target.is(Kind::object)) {
    Node*& list = filling_of(target).appended;
    if (list == nullptr) list = container(Kind::list, {});
    return append(*list, values);
  }
  if (!target.is(Kind::list) && !target.is(Kind::set)) return false;
  extend(target, values);
  return true;
}

bool Arena::assign(Node& target, Values keys_and_values) {
  if (target.is(Kind::object)) {
    Node*& dict = filling_of(target).assigned;
    if (dict == nullptr) dict = container(Kind::dict, {});
    return assign(*dict, keys_and_values);
  }
  if (!target.is(Kind::dict) || keys_and_values.size() % 2 != 0) return false;
  extend(target, keys_and_values);
  return true;
}

bool Arena::build(Node& target, Node* state) {
  if (!target.is(Kind::object)) return false;
  // A second state does not hide the first.
  if (!target.state().is(Kind::none)) return append(target, {&state, 1});
  filling_of(target).state = state;
  return true;
}

}  // namespace pickle
