#include "lib/pickle/document.hpp"

#include <algorithm>
#include <optional>

#include "lib/pickle/literals.hpp"

namespace pickle {
namespace {

constexpr std::int64_t pointer_cost = sizeof(void*);
// A value waits on the stack or lies in a container, and both double as they grow.
constexpr std::int64_t slot_cost = 2 * pointer_cost;
constexpr std::int64_t node_cost = sizeof(Node);
constexpr std::int64_t container_cost = node_cost + slot_cost;
constexpr std::int64_t listed_cost = node_cost + pointer_cost;  // a node that the document keeps a list of
constexpr std::int64_t filling_cost = 3 * pointer_cost;
constexpr std::uint64_t scratch_bytes = 1 << 20;

class Counter {
 public:
  explicit Counter(Input& input) : input_(input) {}

  bool run(std::int64_t bytes, std::uint64_t limit_bytes) {
    for (std::uint64_t opcodes = 0; !has_raw_arrays_; ++opcodes) {
      const auto op = static_cast<Op>(input_.byte());
      if (op == Op::STOP) return true;
      if (opcodes == max_opcodes) throw TooLarge::opcodes();
      bytes += cost_of(op);
      if (bytes > static_cast<std::int64_t>(limit_bytes)) throw TooLarge::objects(limit_bytes);
    }
    return false;
  }

 private:
  // What the opcode adds, less the slots of its operands.
  std::int64_t cost_of(Op op) {
    switch (op) {
      case Op::PROTO: return skip(1);
      case Op::FRAME: return skip(8);

      // A mark is counted as the container that it may become.
      case Op::MARK:
      case Op::EMPTY_LIST:
      case Op::EMPTY_SET:
      case Op::EMPTY_DICT: return container_cost;
      case Op::POP_MARK:
      case Op::APPENDS:
      case Op::ADDITEMS:
      case Op::SETITEMS: return -container_cost;
      case Op::TUPLE:
      case Op::LIST:
      case Op::FROZENSET:
      case Op::DICT:
      case Op::APPEND:
      case Op::SETITEM:
      case Op::READONLY_BUFFER:
      case Op::NEXT_BUFFER: return 0;
      case Op::TUPLE1: return container_cost - pointer_cost;
      case Op::TUPLE2: return container_cost - 2 * pointer_cost;
      case Op::TUPLE3: return container_cost - 3 * pointer_cost;
      case Op::POP: return -slot_cost;
      case Op::DUP:
      case Op::EMPTY_TUPLE: return slot_cost;

      case Op::PUT: return literal(Op::INT) + pointer_cost;
      case Op::BINPUT: return skip(1) + pointer_cost;
      case Op::LONG_BINPUT: return skip(4) + pointer_cost;
      case Op::MEMOIZE: return pointer_cost;
      case Op::GET: return literal(Op::INT) + slot_cost;
      case Op::BINGET: return skip(1) + slot_cost;
      case Op::LONG_BINGET: return skip(4) + slot_cost;

      // The names of imports have a small limit of their own.
      case Op::GLOBAL: return skip_name() + listed_cost + slot_cost;
      case Op::INST: return skip_name() + 2 * listed_cost;
      case Op::EXT1: return skip(1) + listed_cost + slot_cost;
      case Op::EXT2: return skip(2) + listed_cost + slot_cost;
      case Op::EXT4: return skip(4) + listed_cost + slot_cost;
      case Op::STACK_GLOBAL:
      case Op::REDUCE:
      case Op::NEWOBJ: return listed_cost - slot_cost;
      case Op::NEWOBJ_EX: return listed_cost + filling_cost + node_cost - slot_cost;
      case Op::OBJ: return listed_cost;
      case Op::BUILD: return filling_cost - slot_cost;
      case Op::PERSID: return std::ssize(input_.line()) + container_cost + persist();
      case Op::BINPERSID: return persist();
      case Op::STRING:
      case Op::UNICODE: return text_line() + listed_cost;
      default: return std::max(literal(op) + pointer_cost, slot_cost);
    }
  }

  std::int64_t skip(std::size_t count) {
    input_.take(count);
    return 0;
  }

  std::int64_t skip_name() {
    input_.line();
    note(input_.line());
    return 0;
  }

  // It is counted as it is written, since decoding a long one would take much memory.
  std::int64_t text_line() {
    const std::uint64_t start = input_.position();
    note(input_.end_of_line());
    return static_cast<std::int64_t>(input_.position() - start);
  }

  // torch.save writes one for each tensor.
  std::int64_t persist() {
    if (++persistent_ids_ > max_tensors) throw TooLarge::tensors();
    return listed_cost;
  }

  std::int64_t literal(Op op) {
    if (!scratch_ || scratch_->used_bytes() > scratch_bytes) scratch_.emplace();
    const std::uint64_t before = scratch_->used_bytes();
    note(read_literal(op, input_, *scratch_)->text());
    return static_cast<std::int64_t>(scratch_->used_bytes() - before);
  }

  // joblib writes data between the opcodes, and only objects of this class tell how long that is.
  void note(std::string_view text) { has_raw_arrays_ = has_raw_arrays_ || text.ends_with("NumpyArrayWrapper"); }

  Input& input_;
  std::optional<Arena> scratch_;
  std::uint64_t persistent_ids_ = 0;
  bool has_raw_arrays_ = false;
};

}  // namespace

bool count_ahead(Input input, std::uint64_t used_bytes, std::uint64_t limit_bytes) {
  try {
    return Counter(input).run(static_cast<std::int64_t>(used_bytes), limit_bytes);
  } catch (const lens::Error& error) {
    // Loading will stop at the same place, and say why.
    if (error.status() != LENS_DAMAGED) throw;
    return true;
  }
}

}  // namespace pickle
