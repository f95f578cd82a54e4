#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "lib/pickle/limits.hpp"
#include "lib/pickle/node.hpp"

namespace pickle {

// Makes and changes nodes, and frees them all at once.
class Arena {
 public:
  using Values = std::span<Node* const>;

  // Given the limit on a counted pickle, throws if the pickle is past it. False if that cannot be told.
  using Count = std::function<bool(std::uint64_t limit_bytes)>;

  // The limits are lowered to fit the process's own, so that they are reached before memory runs out.
  explicit Arena(Limits limits = plain_limits);

  // For each pickle. `count` is called at most once, and only when the objects have grown large.
  void begin(Count count);

  Node* none();
  Node* boolean(bool value);
  Node* integer(std::int64_t value);
  Node* real(double value);
  Node* string(Kind kind, std::string_view content, std::uint64_t offset_bytes);
  Node* unloaded_string(Kind kind, std::uint64_t size_bytes, std::uint64_t offset_bytes);
  Node* global(std::string_view module, std::string_view name);
  Node* container(Kind kind, Values values);
  Node* object(const Node* callable, const Node* arguments);
  Node* persistent(const Node* id);

  // These return false if the target is of a kind that cannot take the values.
  bool append(Node& target, Values values);
  bool assign(Node& target, Values keys_and_values);
  bool build(Node& target, Node* state);

  // Counts memory that the pickle makes its reader use. TooLarge past the limit.
  void charge(std::uint64_t bytes) {
    check_room(bytes);
    used_bytes_ += bytes;
  }
  // The same for memory that is soon given back.
  void check_room(std::uint64_t bytes) {
    if (used_bytes_ + bytes > allowed_bytes_) allow_more(used_bytes_ + bytes);
  }

  // A vector that grows holds its items twice for a moment.
  template <class Item>
  void push(std::vector<Item>& items, std::type_identity_t<Item> item) {
    if (items.size() == items.capacity()) charge(items.size() * sizeof(void*));
    items.push_back(item);
  }

  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }
  [[nodiscard]] std::size_t node_count() const { return node_count_; }

 private:
  void allow_more(std::uint64_t total_bytes);
  void* allocate(std::size_t bytes);
  Node* make(Kind kind);
  Node::Filling& filling_of(Node& object);
  void extend(Node& container, Values values);

  std::pmr::monotonic_buffer_resource memory_;
  Limits limits_;
  Count count_;
  std::uint64_t allowed_bytes_;
  std::uint64_t used_bytes_ = 0;
  std::uint32_t node_count_ = 1;  // 0 is Node::none()

  // Values that cannot change are made once.
  Node* none_ = nullptr;
  Node* empty_tuple_ = nullptr;
  std::array<Node*, 2> booleans_{};
  std::vector<Node*> small_integers_;
};

}  // namespace pickle
