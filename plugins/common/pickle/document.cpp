#include "common/pickle/document.hpp"

#include <fmt/core.h>

#include <unordered_map>

#include "common/pickle/literals.hpp"

namespace pickle {
namespace {

constexpr unsigned highest_protocol = 5;

// Picklers number their entries from 0, but the format allows any number.
class Memo {
 public:
  [[nodiscard]] std::uint64_t size() const { return dense_.size() + sparse_.size(); }

  void put(std::uint64_t index, Node* node, Arena& arena) {
    if (index < dense_.size()) {
      dense_[index] = node;
    } else if (index == dense_.size() && sparse_.empty()) {
      arena.charge(sizeof(void*));
      dense_.push_back(node);
    } else {
      arena.charge(4 * sizeof(void*));
      sparse_[index] = node;
    }
  }

  [[nodiscard]] Node* get(std::uint64_t index) const {
    if (index < dense_.size()) return dense_[index];
    const auto found = sparse_.find(index);
    if (found == sparse_.end()) throw lens::damaged(fmt::format("memo entry {} was never set", index));
    return found->second;
  }

 private:
  std::vector<Node*> dense_;
  std::unordered_map<std::uint64_t, Node*> sparse_;
};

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
        count_opcode();
        step(op);
      }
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

      case Op::PUT: return memo_.put(decimal_index(), top(), arena_);
      case Op::BINPUT: return memo_.put(input_.byte(), top(), arena_);
      case Op::LONG_BINPUT: return memo_.put(input_.unsigned_integer(4), top(), arena_);
      case Op::MEMOIZE: return memo_.put(memo_.size(), top(), arena_);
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
      case Op::PERSID: return persist(arena_.string(Kind::text, input_.line(), lens::unknown));
      case Op::BINPERSID: return persist(pop());

      case Op::NEXT_BUFFER: throw lens::unsupported("the pickle's buffers are kept outside it. Save it with them.");
      case Op::READONLY_BUFFER: return push(pop());
      default: return literal(op);
    }
  }

  // Real pickles run out of memory first. This bounds the time of one that makes nothing.
  void count_opcode() {
    const std::uint64_t limit = arena_.limit_bytes() / 3;
    if (++document_.opcode_count_ <= limit) return;
    throw lens::unsupported(
        fmt::format("the pickle has more opcodes than the limit of {}. Save the weights on their own.", limit));
  }

  static void check_protocol(unsigned protocol) {
    if (protocol <= highest_protocol) return;
    throw lens::unsupported(fmt::format("pickle protocol {} is unknown. Save with protocol 5 or lower.", protocol));
  }

  void literal(Op op) {
    Node* value = read_literal(op, input_, arena_);
    if (value == nullptr) throw lens::damaged(fmt::format("{:#04x} is not an opcode", static_cast<unsigned>(op)));
    push(value);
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

  void mark() {
    if (marks_.size() == marks_.capacity()) arena_.charge(marks_.size() * sizeof(std::size_t));
    marks_.push_back(stack_.size());
  }

  void push(Node* node) {
    if (stack_.size() == stack_.capacity()) arena_.charge(stack_.size() * sizeof(void*));
    stack_.push_back(node);
  }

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
    Node* node = arena_.global(module, name);
    document_.globals_.push_back(node);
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
    if (!module->is_loaded() || !name->is_loaded()) {
      throw lens::unsupported("the pickle imports a name above the limit of 4096 bytes. Do not load it.");
    }
    return global(module->text(), name->text());
  }

  // Only the process that wrote the pickle knows what such a code stands for.
  Node* extension(std::size_t bytes) {
    return global("copyreg.extension", std::to_string(input_.unsigned_integer(bytes)));
  }

  void push_object(const Node* callable, const Node* arguments) {
    push(arena_.object(callable, arguments));
    document_.objects_.push_back(top());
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
      document_.objects_.push_back(arena_.object(top(), state));
      return;
    }
    require(arena_.build(*top(), state), "a state lacks its object");
    if (after_build_) after_build_(*top(), input_);
  }

  void persist(const Node* id) {
    push(arena_.persistent(id));
    document_.persistent_ids_.push_back(top());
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
  return Machine(*this, input, after_build).run();
}

void Document::splice_bytes(const Node& object, Input& input, std::uint64_t size_bytes) {
  append(object, *arena_.unloaded_string(Kind::bytes, size_bytes, input.position()));
  input.skip(size_bytes);
}

void Document::splice_pickle(const Node& object, Input& input) { append(object, load(input)); }

// Nodes are constant only to those outside their document.
void Document::append(const Node& object, const Node& item) {
  Node* value = const_cast<Node*>(&item);
  arena_.append(const_cast<Node&>(object), {&value, 1});
}

}  // namespace pickle
