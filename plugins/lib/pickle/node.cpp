#include "lib/pickle/node.hpp"

namespace pickle {

const Node& Node::none() {
  static const Node node{};
  return node;
}

const Node& Node::find(std::string_view key) const {
  // Backwards, because the last assignment wins.
  const Items pairs = entries();
  for (std::size_t end = pairs.size(); end >= 2; end -= 2) {
    if (pairs[end - 2]->is_loaded() && pairs[end - 2]->text() == key) return *pairs[end - 1];
  }
  return none();
}

const Node& Node::attribute(std::string_view key) const {
  if (!state().is(Kind::tuple)) return state().find(key);
  const Node& slot = state()[1].find(key);
  return slot.is(Kind::none) ? state()[0].find(key) : slot;
}

}  // namespace pickle
