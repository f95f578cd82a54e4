#include "lib/pickle/salvage.hpp"

namespace pickle {
namespace {

bool is_key(const Node& node) { return node.kind() < Kind::global; }

bool takes_entries(const Node& node) {
  return node.is(Kind::dict) || node.callable().name().ends_with("Dict") || node.callable().name().ends_with("dict");
}

class Closer {
 public:
  Closer(std::vector<Node*> values, Arena& arena) : values_(std::move(values)), arena_(arena) {}

  // Gives the values from `start` on to the container below them, or makes a tuple of them.
  void close_mark(std::size_t start, std::size_t floor) {
    Node* below = start > floor ? values_[start - 1] : nullptr;
    if (below != nullptr && takes_entries(*below)) {
      join_last(start, Kind::dict);
      close_entries(*below, start);
    } else if (below != nullptr && below->is(Kind::list)) {
      join_last(start, Kind::list);
      arena_.append(*below, from(start));
      values_.resize(start);
    } else {
      join_last(start, Kind::tuple);
      replace(start, arena_.container(Kind::tuple, from(start)));
    }
  }

  const Node& close_root() {
    join_last(0, Kind::none);
    return values_.size() == 1 ? *values_.front() : *arena_.container(Kind::tuple, values_);
  }

 private:
  [[nodiscard]] Arena::Values from(std::size_t start) const { return Arena::Values(values_).subspan(start); }

  void replace(std::size_t start, Node* node) {
    values_.resize(start);
    values_.push_back(node);
  }

  // Applies the opcodes that need no mark: a call, a state, and the only item of a list or dict.
  void join_last(std::size_t start, Kind parent) {
    for (std::size_t size = values_.size(); size >= start + 2; size = values_.size()) {
      Node* last = values_[size - 1];
      Node* before = values_[size - 2];
      Node* third = size >= start + 3 ? values_[size - 3] : nullptr;
      const bool is_state = last->is(Kind::dict) || last->is(Kind::tuple);
      if (before->is(Kind::global) && last->is(Kind::tuple)) {
        replace(size - 2, arena_.object(before, last));
      } else if (before->is(Kind::object) && before->state().is(Kind::none) && is_state) {
        arena_.build(*before, last);
        values_.pop_back();
      } else if (before->is(Kind::list) && before->items().empty() && !is_key(*last)) {
        arena_.append(*before, from(size - 1));
        values_.pop_back();
      } else if (third != nullptr && takes_entries(*third) && third->entries().empty() && is_key(*before) &&
                 (parent != Kind::dict || (size - start) % 2 != 0 || !is_key(*last))) {
        arena_.assign(*third, from(size - 2));
        values_.resize(size - 2);
      } else {
        return;
      }
    }
  }

  // What does not pair up is the unfinished value of the last key.
  void close_entries(Node& dict, std::size_t start) {
    std::size_t key = start;
    while (key + 2 < values_.size() && is_key(*values_[key + 2])) key += 2;
    if (values_.size() > key + 2) replace(key + 1, arena_.container(Kind::tuple, from(key + 1)));
    if (values_.size() == key + 1) values_.push_back(arena_.none());
    arena_.assign(dict, from(start));
    values_.resize(start);
  }

  std::vector<Node*> values_;
  Arena& arena_;
};

}  // namespace

const Node& close_containers(Stack stack, Arena& arena) {
  Closer closer(std::move(stack.values), arena);
  for (std::size_t i = stack.marks.size(); i-- > 0;) closer.close_mark(stack.marks[i], i > 0 ? stack.marks[i - 1] : 0);
  return closer.close_root();
}

}  // namespace pickle
