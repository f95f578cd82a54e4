// Reads pickles of protocols 0 to 5. Nothing is imported or called: a call becomes an object that records it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "lib/pickle/arena.hpp"
#include "lib/pickle/input.hpp"
#include "lib/pickle/node.hpp"
#include "lib/pickle/salvage.hpp"

namespace pickle {

// Longer strings are addressed in the source instead of being copied.
inline constexpr std::size_t max_loaded_bytes = 4096;

// Owns the nodes of one or more pickles.
class Document {
 public:
  // Called after each BUILD. It may consume input, even by loading another pickle: joblib puts its arrays there.
  using BuildHook = std::function<void(const Node& object, Input& input)>;

  Document() = default;
  explicit Document(Limits limits) : arena_(limits) {}

  // Reads one pickle, with a memo of its own, and leaves `input` just past its STOP.
  // After a failure, the lists below still hold what Python would have acted on before it failed. After
  // TooLarge, `objects` holds only the first of them.
  const Node& load(Input& input, const BuildHook& after_build = nullptr);

  // For a hook: these take what follows in `input`, and make it the last item of `object`.
  void splice_bytes(const Node& object, Input& input, std::uint64_t size_bytes);
  void splice_pickle(const Node& object, Input& input);

  // After a `load` that met damage: a root that leads to what was read. The nodes that it adds are guesses.
  const Node& salvage() { return close_containers(std::move(unfinished_), arena_); }

  // In the order of the pickle, whether or not the root leads to them.
  [[nodiscard]] const std::vector<const Node*>& globals() const { return globals_; }
  [[nodiscard]] const std::vector<const Node*>& objects() const { return objects_; }
  [[nodiscard]] const std::vector<const Node*>& persistent_ids() const { return persistent_ids_; }
  // As protocol 0 writes them.
  [[nodiscard]] bool has_printed_ids() const { return has_printed_ids_; }

  [[nodiscard]] std::size_t node_count() const { return arena_.node_count(); }
  [[nodiscard]] std::uint64_t opcode_count() const { return opcode_count_; }

 private:
  class Machine;

  void append(const Node& object, const Node& item);

  Arena arena_;
  Stack unfinished_;
  std::uint64_t opcode_count_ = 0;
  std::uint64_t import_bytes_ = 0;
  std::vector<const Node*> globals_;
  std::vector<const Node*> objects_;
  std::vector<const Node*> persistent_ids_;
  bool has_printed_ids_ = false;
};

// Estimates the memory of the pickle at `input`, as far as it can be read. TooLarge if that and `used_bytes` pass
// `limit_bytes`, or if it has too many opcodes or tensors. False if its opcodes cannot be followed without its objects.
bool count_ahead(Input input, std::uint64_t used_bytes, std::uint64_t limit_bytes);

}  // namespace pickle
