#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "common/pickle/node.hpp"

namespace pickle {

// Makes and changes nodes, and frees them all at once.
class Arena {
 public:
  using Values = std::span<Node* const>;

  static constexpr std::uint64_t default_limit_bytes = std::uint64_t{2} << 30;
  // For a compressed pickle, since a small file can hold very many objects.
  static constexpr std::uint64_t compressed_limit_bytes = 384 << 20;

  static constexpr std::uint64_t limit_for(bool is_compressed) {
    return is_compressed ? compressed_limit_bytes : default_limit_bytes;
  }

  // The limit is lowered to fit the process's own, so that it is reached before memory runs out.
  explicit Arena(std::uint64_t limit_bytes = default_limit_bytes);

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

  // Counts memory that the pickle makes its reader use. LENS_UNSUPPORTED past the limit.
  void charge(std::uint64_t bytes);

  [[nodiscard]] std::uint64_t limit_bytes() const { return limit_bytes_; }
  [[nodiscard]] std::size_t node_count() const { return node_count_; }

 private:
  void* allocate(std::size_t bytes);
  Node* make(Kind kind);
  void extend(Node& container, Values values);

  std::pmr::monotonic_buffer_resource memory_;
  std::uint64_t limit_bytes_;
  std::uint64_t used_bytes_ = 0;
  std::uint32_t node_count_ = 1;  // 0 is Node::none()
  std::vector<Node*> small_integers_;
};

}  // namespace pickle
