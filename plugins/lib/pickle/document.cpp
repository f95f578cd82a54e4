#include "lib/pickle/document.hpp"

#include <fmt/core.h>

#include <deque>
#include <map>

#include "lib/pickle/literals.hpp"

namespace pickle {
namespace {

constexpr unsigned highest_protocol = 5;
constexpr std::size_t max_scattered_entries = 4096;
// Picklers import a name once, and each import has to be judged.
constexpr std::uint64_t max_import_bytes = 32 << 20;
// Searching the calls of a pickle that is refused anyway must not take long.
constexpr std::size_t max_refused_objects = 1 << 17;

// Picklers number their entries from 0 or 1, and may drop the unused ones. But the format allows any number.
class Memo {
 public:
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // An index from `reach` on gets no place in the table.
  void put(std::uint64_t index, Node* node, std::uint64_t reach, Arena& arena) {
    size_ += find(index) == nullptr ? 1 : 0;
    if (index >= table_.size() && index < reach) {
      arena.charge((index + 1 - table_.size()) * sizeof(void*));
      while (table_.size() <= index) table_.push_back(nullptr);
    }
    (index < table_.size() ? table_[index] : scattered_[index]) = node;
    if (scattered_.size() > max_scattered_entries) {
      throw lens::unsupported(
          "the pickle numbers more objects out of order than the limit of 4,096. Save it with Python's own pickler.");
    }
  }

  [[nodiscard]] Node* get(std::uint64_t index) const {
    if (Node* node = find(index)) return node;
    throw lens::damaged(fmt::format("memo entry {} was never set", index));
  }

 private:
  [[nodiscard]] Node* find(std::uint64_t index) const {
    if (index < table_.size() && table_[index] != nullptr) return table_[index];
    const auto found = scattered_.find(index);
    return found == scattered_.end() ? nullptr : found->second;
  }

  std::deque<Node*> table_;
  std::map<std::uint64_t, Node*> scattered_;
  std::uint64_t size_ = 0;
};

lens::Error long_import() {
  return lens::unsupported("the pickle imports a name above the limit of 4096 bytes. Do not load it.");
}

void require(bool condition, const char* fault) {
  if (!condition) throw lens::damaged(fault);
}

}  // namespace

class Document::Machine {
 public:
  Machine(Document& document, Input& input, const BuildHook& after_build)
      : document_(document), arena_(document.arena_), input_(input), after_build_(after_build) {}

  const Node& run() {
    std::uint64_t position = 0;
    try {
      for (;;) {
        position = input_.position();
        const auto op = static_cast<Op>(input_.byte());
        if (op == Op::STOP) return *pop();
        if (++document_.opcode_count_ > max_opcodes) throw TooLarge::opcodes();
        step(op);
      }
    } catch (const TooLarge&) {
      document_.objects_.resize(std::min(document_.objects_.size(), max_refused_objects));
      throw;
    } catch (const EndsEarly&) {
      document_.unfinished_ = {std::move(stack_), std::move(marks_)};
      throw;
    } catch (const lens::Error& error) {
      document_.unfinished_ = {std::move(stack_), std::move(marks_)};
      if (error.status() != LENS_DAMAGED) throw;
      throw lens::damaged(fmt::format("the pickle is broken at its byte {}: {}", position, error.what()));
    }
  }

 private:
  void step(Op op) {
    switch (op) {
      case Op::PROTO: return check_protocol(input_.byte());
      case Op::FRAME: return input_.skip(8);

      case Op::MARK: return mark();
      case Op::POP: return drop_from(stack_.size() > floor() ? last(1) : marked());
      case Op::POP_MARK: return drop_from(marked());
      case Op::DUP: return push(top());

      case Op::PUT: return memoize(decimal_index());
      case Op::BINPUT: return memoize(input_.byte());
      case Op::LONG_BINPUT: return memoize(input_.unsigned_integer(4));
      case Op::MEMOIZE: return memoize(memo_.size());
      case Op::GET: return push(memo_.get(decimal_index()));
      case Op::BINGET: return push(memo_.get(input_.byte()));
      case Op::LONG_BINGET: return push(memo_.get(input_.unsigned_integer(4)));

      case Op::EMPTY_TUPLE: return collect(Kind::tuple, last(0));
      case Op::TUPLE1: return collect(Kind::tuple, last(1));
      case Op::TUPLE2: return collect(Kind::tuple, last(2));
      case Op::TUPLE3: return collect(Kind::tuple, last(3));
      case Op::TUPLE: return collect(Kind::tuple, marked());
      case Op::EMPTY_LIST: return collect(Kind::list, last(0));
      case Op::LIST: return collect(Kind::list, marked());
      case Op::EMPTY_SET: return collect(Kind::set, last(0));
      case Op::FROZENSET: return collect(Kind::set, marked());
      case Op::EMPTY_DICT: return collect(Kind::dict, last(0));
      case Op::DICT: return collect(Kind::dict, marked());
      case Op::APPEND: return fill(&Arena::append, last(1));
      case Op::APPENDS:
      case Op::ADDITEMS: return fill(&Arena::append, marked());
      case Op::SETITEM: return fill(&Arena::assign, last(2));
      case Op::SETITEMS: return fill(&Arena::assign, marked());

      case Op::GLOBAL: return push(global_from_lines());
      case Op::STACK_GLOBAL: return push(global_from_stack());
      case Op::EXT1: return push(extension(1));
      case Op::EXT2: return push(extension(2));
      case Op::EXT4: return push(extension(4));
      case Op::REDUCE:
      case Op::NEWOBJ: return call();
      case Op::NEWOBJ_EX: return call_with_keywords();
      case Op::INST: return instantiate_named();
      case Op::OBJ: return instantiate_marked();
      case Op::BUILD: return build();
      case Op::PERSID: document_.has_printed_ids_ = true; return persist(printed_id(input_.line(), arena_));
      case Op::BINPERSID: return persist(pop());

      case Op::NEXT_BUFFER: throw lens::unsupported("the pickle's buffers are kept outside it. Save it with them.");
      case Op::READONLY_BUFFER: return push(pop());
      default: return push(read_literal(op, input_, arena_));
    }
  }

  void memoize(std::uint64_t index) { memo_.put(index, top(), document_.opcode_count_, arena_); }

  static void check_protocol(unsigned protocol) {
    if (protocol <= highest_protocol) return;
    throw lens::unsupported(fmt::format("pickle protocol {} is unknown. Save with protocol 5 or lower.", protocol));
  }

  std::uint64_t decimal_index() {
    const std::int64_t index = read_literal(Op::INT, input_, arena_)->integer().value_or(-1);
    require(index >= 0, "a memo index is out of range");
    return static_cast<std::uint64_t>(index);
  }

  // An opcode's operands are the stack from some index on. Nothing below the latest mark can be reached.
  [[nodiscard]] std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  [[nodiscard]] Arena::Values values_from(std::size_t start) const { return Arena::Values(stack_).subspan(start); }
  [[nodiscard]] Node* top() const { return stack_[last(1)]; }
  void drop_from(std::size_t start) { stack_.resize(start); }

  [[nodiscard]] std::size_t last(std::size_t count) const {
    require(stack_.size() - floor() >= count, "an opcode lacks its operands");
    return stack_.size() - count;
  }

  std::size_t marked() {
    require(!marks_.empty(), "an opcode lacks its MARK");
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  void mark() { arena_.push(marks_, stack_.size()); }
  void push(Node* node) { arena_.push(stack_, node); }

  Node* pop() {
    Node* node = top();
    stack_.pop_back();
    return node;
  }

  void collect(Kind kind, std::size_t start) {
    require(kind != Kind::dict || values_from(start).size() % 2 == 0, "a key lacks its value");
    Node* node = arena_.container(kind, values_from(start));
    drop_from(start);
    push(node);
  }

  void fill(bool (Arena::*add)(Node&, Arena::Values), std::size_t start) {
    require(start > floor() && (arena_.*add)(*stack_[start - 1], values_from(start)), "items lack their container");
    drop_from(start);
  }

  Node* global(std::string_view module, std::string_view name) {
    if (std::max(module.size(), name.size()) > max_loaded_bytes) throw long_import();
    document_.import_bytes_ += sizeof(Node) + module.size() + name.size();
    if (document_.import_bytes_ > max_import_bytes) {
      throw lens::unsupported("the pickle's imports are above the limit of 32 MiB. Save the weights on their own.");
    }
    Node* node = arena_.global(module, name);
    arena_.push(document_.globals_, node);
    return node;
  }

  Node* global_from_lines() {
    const std::string module(input_.line());
    return global(module, input_.line());
  }

  Node* global_from_stack() {
    const Node* name = pop();
    const Node* module = pop();
    require(module->is_string() && name->is_string(), "an import is not named by text");
    if (!module->is_loaded() || !name->is_loaded()) throw long_import();
    return global(module->text(), name->text());
  }

  // Only the process that wrote the pickle knows what such a code stands for.
  Node* extension(std::size_t bytes) {
    return global("copyreg.extension", std::to_string(input_.unsigned_integer(bytes)));
  }

  void push_object(const Node* callable, const Node* arguments) {
    push(arena_.object(callable, arguments));
    arena_.push(document_.objects_, top());
  }

  void call() {
    const Node* arguments = pop();
    push_object(pop(), arguments);
  }

  void call_with_keywords() {
    Node* keywords = pop();
    call();
    arena_.append(*top(), {&keywords, 1});
  }

  void instantiate_named() {
    const Node* callable = global_from_lines();
    collect(Kind::tuple, marked());
    push_object(callable, pop());
  }

  void instantiate_marked() {
    const std::size_t start = marked();
    require(start < stack_.size(), "an object lacks its class");
    collect(Kind::tuple, start + 1);
    call();
  }

  void build() {
    Node* state = pop();
    // Python lets a pickle set the attributes of a class or function too. That is recorded as a call.
    if (top()->is(Kind::global) || top()->is(Kind::persistent)) {
      arena_.push(document_.objects_, arena_.object(top(), state));
      return;
    }
    require(arena_.build(*top(), state), "a state lacks its object");
    if (after_build_) after_build_(*top(), input_);
  }

  void persist(const Node* id) {
    push(arena_.persistent(id));
    arena_.push(document_.persistent_ids_, top());
  }

  Document& document_;
  Arena& arena_;
  Input& input_;
  const BuildHook& after_build_;
  std::vector<Node*> stack_;
  std::vector<std::size_t> marks_;
  Memo memo_;
};

const Node& Document::load(Input& input, const BuildHook& after_build) {
  arena_.begin([source = input.source(), start = input.position(), used = arena_.used_bytes()](std::uint64_t limit) {
    return count_ahead(Input(source, start), used, limit);
  });
  return Machine(*this, input, after_build).run();
}

void Document::splice_bytes(const Node& object, Input& input, std::uint64_t size_bytes) {
  append(object, *arena_.unloaded_string(Kind::bytes, size_bytes, input.position()));
  input.skip(size_bytes);
}

void Document::splice_pickle(const Node& object, Input& input) { append(object, Machine(*this, input, nullptr).run()); }

// Nodes are constant only to those outside their document.
void Document::append(const Node& object, const Node& item) {
  Node* value = const_cast<Node*>(&item);
  arena_.append(const_cast<Node&>(object), {&value, 1});
}

}  // namespace pickle
