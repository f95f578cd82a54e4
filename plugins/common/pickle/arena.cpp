#include "common/pickle/arena.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <new>
#include <string>

namespace pickle {
namespace {

constexpr std::int64_t shared_integers = 256;

// Growing containers hold up to twice what is charged, and the rest of lens needs room too.
std::uint64_t share_of_process_limit() {
  rlimit data{RLIM_INFINITY, RLIM_INFINITY};
  rlimit address_space = data;
  getrlimit(RLIMIT_DATA, &data);
  getrlimit(RLIMIT_AS, &address_space);
  return std::min(data.rlim_cur, address_space.rlim_cur) / 8 * 3;
}

}  // namespace

Arena::Arena(std::uint64_t limit_bytes) {
  static const std::uint64_t share = share_of_process_limit();
  limit_bytes_ = std::min(limit_bytes, share);
}

void Arena::charge(std::uint64_t bytes) {
  used_bytes_ += bytes;
  if (used_bytes_ <= limit_bytes_) return;
  const bool is_whole_gib = limit_bytes_ % (1 << 30) == 0;
  throw lens::unsupported(
      fmt::format("the pickle's objects need more than the limit of {} {}. Save the weights on their own.",
                  limit_bytes_ >> (is_whole_gib ? 30 : 20), is_whole_gib ? "GiB" : "MiB"));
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

Node* Arena::none() { return make(Kind::none); }

Node* Arena::boolean(bool value) {
  Node* node = make(Kind::boolean);
  node->integer_ = value ? 1 : 0;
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
  Node* node = make(kind);
  node->capacity_ = 0;
  node->items_ = nullptr;
  extend(*node, values);
  return node;
}

Node* Arena::object(const Node* callable, const Node* arguments) {
  Node* node = make(Kind::object);
  node->object_ =
      new (allocate(sizeof(Node::Object))) Node::Object{callable, arguments, &Node::none(), nullptr, nullptr};
  return node;
}

Node* Arena::persistent(const Node* id) {
  Node* node = make(Kind::persistent);
  node->target_ = id;
  return node;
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
    Node*& list = target.object_->appended;
    if (list == nullptr) list = container(Kind::list, {});
    return append(*list, values);
  }
  if (!target.is(Kind::list) && !target.is(Kind::set)) return false;
  extend(target, values);
  return true;
}

bool Arena::assign(Node& target, Values keys_and_values) {
  if (target.is(Kind::object)) {
    Node*& dict = target.object_->assigned;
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
  target.object_->state = state;
  return true;
}

}  // namespace pickle
