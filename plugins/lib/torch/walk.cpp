#include "lib/torch/walk.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "lib/torch/buffers.hpp"
#include "lib/torch/names.hpp"
#include "lib/torch/numpy.hpp"
#include "lib/torch/opaque.hpp"
#include "lib/torch/values.hpp"
#include "lib/torch/view.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_depth = 1000;
constexpr std::size_t max_name_bytes = 4096;
constexpr std::size_t max_searched_items = 1 << 29;
constexpr std::size_t min_repeated_steps = 10'000;

bool is_container(const Node& node) { return node.kind() >= Kind::tuple; }
bool is_searched(const Node& node) { return is_container(node) || node.size_bytes() >= min_opaque_bytes; }

// Functions that return their first argument, as far as its values go.
bool is_transparent(std::string_view name) {
  return name.starts_with("_rebuild_parameter") || name.starts_with("_rebuild_device_tensor_from_") ||
         name == "_rebuild_xla_tensor" || name == "_rebuild_njt" || name == "restore_type_tag" ||
         name == "build_tensorlist";
}

bool is_module_table(std::string_view key) { return key == "_parameters" || key == "_buffers" || key == "_modules"; }

// Before protocol 4, a set is a call with a list.
Node::Items members_of(const Node& set) { return set.is(Kind::object) ? set.arguments()[0].items() : set.items(); }

class Walker {
 public:
  Walker(const pickle::Document& document, std::string_view prefix, Dialect dialect)
      : dialect_(dialect),
        marks_(document.node_count()),
        spare_steps_(std::max(marks_.size(), min_repeated_steps)),
        path_(prefix),
        values_(document, names_) {}

  std::vector<Leaf> run(const Node& root) {
    visit(root);
    new_only_ = true;
    for (; !postponed_.empty(); postponed_.pop_front()) {
      path_ = postponed_.front().name;
      role_ = postponed_.front().role;
      owner_ = postponed_.front().topic;
      visit(*postponed_.front().node);
    }
    // Most are caches and masks, which rules must be able to tell from weights, unless the module has nothing else.
    if (!std::ranges::all_of(leaves_, [](const Leaf& leaf) { return leaf.role == Role::attribute; })) {
      for (Leaf& leaf : leaves_) leaf.name.insert(0, leaf.role == Role::attribute ? "_attributes." : "");
    }
    for (Leaf& leaf : values_.finish()) leaves_.push_back(std::move(leaf));
    disambiguate(leaves_);
    return std::move(leaves_);
  }

 private:
  enum class Mark : std::uint8_t { unseen, open, repeatable, finished };

  // A container is walked again under another name only if it held tensors and led into no cycle.
  void visit(const Node& node) {
    if (!is_searched(node)) return;
    Mark& mark = marks_[node.id()];
    if (mark == Mark::open) ++cycles_;
    const bool is_repeat = mark != Mark::unseen;
    if (is_repeat && (mark != Mark::repeatable || new_only_ || spare_steps_ == 0)) return;
    if (++depth_ > max_depth) {
      throw lens::unsupported("objects are nested deeper than the limit of 1000. Save the state dict on its own.");
    }
    const std::size_t leaves = leaves_.size();
    const std::size_t cycles = cycles_;
    mark = Mark::open;
    if (is_repeat) --spare_steps_;
    repeating_ += is_repeat ? 1 : 0;
    look_into(node);
    repeating_ -= is_repeat ? 1 : 0;
    mark = leaves_.size() > leaves && cycles_ == cycles ? Mark::repeatable : Mark::finished;
    --depth_;
  }

  void look_into(const Node& node) {
    if (is_storage(node)) return emit(node);
    if (repeating_ == 0 && role_ != Role::bookkeeping && values_.take(node, path_, owner_)) return;
    if (node.is(Kind::object)) return look_into_object(node);
    // The legacy format gives a module's class as a persistent id. Any other kind refers to data that is elsewhere.
    if (node.is(Kind::persistent) && node.persistent_id()[0].text() != "module") return emit(node);
    visit_contents(node);
  }

  void look_into_object(const Node& object) {
    if (const auto array = numpy::Array::of(object)) return look_into_array(object, *array);
    if (Buffer::of(object)) return emit(object);
    const Call call = Call::of(object);
    const std::string_view name = call.torch_name();
    const Node& attributes = &call.function == &object.callable() ? object.state() : object.arguments()[3];
    count_search(call.arguments, attributes);
    if (name == "_rebuild_wrapper_subclass") return look_into_wrapper(object, call.arguments[0].name(), attributes);
    if (name == "ShardedTensor") return look_into_wrapper(object, name, attributes);

    if (is_transparent(name)) {
      visit(call.arguments[0]);
      if (name == "_rebuild_parameter_with_state") postpone_state(call.arguments[3]);
    } else if (name == "_rebuild_nested_tensor") {
      visit(call.arguments[0]);
      postpone(call.arguments, Role::bookkeeping);
    } else if (name.starts_with("_rebuild") || std::ranges::any_of(call.arguments.items(), [](const Node* argument) {
                 return is_storage(*argument);
               })) {
      emit(object);
    } else if (dialect_ == Dialect::numpy && object.callable().path().starts_with("sklearn.")) {
      return look_into_estimator(object);
    } else {
      return look_into_instance(object);
    }
    postpone_state(attributes);
  }

  void look_into_array(const Node& object, const numpy::Array& array) {
    if (array.may_hold_numbers()) return emit(object);
    const std::size_t leaves = leaves_.size() + values_.count();
    if (array.data.is(Kind::list)) {
      visit(dialect_ == Dialect::numpy && array.shape.items().empty() ? array.data[0] : array.data);
    } else if (dialect_ == Dialect::torch && array.shape[0].integer().value_or(1) == 1) {
      visit(array.data);  // One string, unlike a table of labels, may be a model.
    }
    if (dialect_ == Dialect::numpy && leaves_.size() + values_.count() == leaves) emit(object);
  }

  void look_into_estimator(const Node& object) {
    if (object.callable().path() == "sklearn.tree._tree.Tree") {
      visit(object.state());
      const Segment segment(path_, "n_classes");
      return visit(object.arguments()[1]);
    }
    ++open_estimators_;
    look_into_instance(object);
    --open_estimators_;
  }

  // A pipeline's step, an ensemble's member, or a transformer with its columns.
  [[nodiscard]] bool is_named_step(const Node& item) const {
    return open_estimators_ > 0 && item.is(Kind::tuple) && item.items().size() <= 3 && item[0].is(Kind::text) &&
           item[1].is(Kind::object);
  }

  void visit_named_step(const Node& step) {
    const Segment name(path_, step[0].text());
    visit(step[1]);
    const Segment columns(path_, "columns");
    visit(step[2]);
  }

  // Each object's arguments and state are searched, even if all objects share the same long ones.
  void count_search(const Node& arguments, const Node& state) {
    for (const Node* node : {&arguments, &arguments[0], &state, &state[0], &state[1]}) {
      searched_items_ += node->items().size() + node->entries().size();
    }
    if (searched_items_ > max_searched_items) {
      throw lens::unsupported("the objects' attributes are above the limit of 2^29. Save the state dict on its own.");
    }
  }

  // A tensor subclass whose data is in other tensors.
  void look_into_wrapper(const Node& object, std::string_view class_name, const Node& state) {
    const std::size_t leaves = leaves_.size();
    if (class_name == "ShardedTensor") {
      const Node::Items shards = state[0].items();
      for (std::size_t i = 0; i < shards.size(); ++i) {
        const Segment segment(path_, shards.size() > 1 ? std::to_string(i) : "");
        visit_local_part(shards[i]->attribute("tensor"));
      }
      return postpone(state, Role::bookkeeping);
    }
    if (class_name == "DTensor") {
      const Node& slots = state.is(Kind::tuple) ? state[1] : state;
      visit_local_part(slots.find("_local_tensor"));
      // Of torch's own attributes, only the mesh has another tensor, and all of a model's DTensors share it.
      const bool is_usual = slots.entries().size() == 4 && !is_searched(state[0]) && is_searched(slots.find("_spec"));
      const Node& rest = is_usual ? slots.find("_spec").attribute("mesh") : state;
      if (marks_[rest.id()] == Mark::unseen && std::exchange(last_postponed_, &rest) != &rest)
        postpone(rest, Role::bookkeeping);
    } else {
      visit_state(state);
    }
    if (leaves_.size() == leaves && !new_only_ && repeating_ == 0) emit(object);
  }

  void visit_local_part(const Node& tensor) {
    const Role outer = std::exchange(role_, role_ == Role::tensor ? Role::local_part : role_);
    visit(tensor);
    role_ = outer;
  }

  void look_into_instance(const Node& object) {
    const Node& arguments = object.arguments();
    const Topic outer = std::exchange(owner_, std::max(owner_, topic_of(object)));
    if (object.callable().path() == "array.array") {
      visit(arguments[1]);  // Before protocol 3, its values are a list.
    } else if (object.callable().name() == "OrderedDict" && arguments[0].is(Kind::list)) {
      // Python 2 gave the items as a list of pairs.
      const Node::Items pairs = arguments[0].items();
      for (std::size_t i = 0; i < pairs.size(); ++i) visit_entry((*pairs[i])[0], (*pairs[i])[1], i);
    } else {
      const bool is_plain = !arguments[0].is(Kind::object) || pickle::Bytes::of(arguments[0]);
      visit(arguments.items().size() == 1 && is_plain ? arguments[0] : arguments);
    }
    visit_contents(object);
    if (is_container(object.callable())) postpone(object.callable(), role_);

    const Node& state = object.state();
    const bool is_script = object.callable().path().starts_with("__torch__") && state.is(Kind::dict);
    if (is_script) {
      visit_script_module(state);
    } else if (is_container(state.find("_parameters"))) {
      visit_module(state);
    } else {
      visit_state(state);
    }
    owner_ = outer;
  }

  // Gives the names of `state_dict()`. Other attributes come last, since they often only repeat those tensors, as an
  // LSTM's flat list does.
  void visit_module(const Node& state) {
    ++open_modules_;
    const Node::Items entries = state.entries();
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Node& value = *entries[i + 1];
      if (!is_searched(value)) continue;
      const std::string_view key = entries[i]->text();
      const Segment segment(path_, is_module_table(key) ? "" : label(*entries[i], i / 2));
      if (key == "_buffers") {
        visit_buffers(value, state.find("_non_persistent_buffers_set"));
      } else if (is_module_table(key) || value.callable().name() == "ScriptObject") {
        visit(value);  // Quantized layers pack their weights into a ScriptObject.
      } else {
        postpone(value, attribute_role());
      }
    }
    --open_modules_;
  }

  void visit_buffers(const Node& buffers, const Node& non_persistent) {
    if (members_of(non_persistent).empty()) return visit(buffers);
    count_search(non_persistent.is(Kind::object) ? non_persistent.arguments() : non_persistent, buffers);
    std::unordered_set<std::string_view> unsaved;
    for (const Node* name : members_of(non_persistent)) unsaved.insert(name->text());
    const Node::Items entries = buffers.entries();
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Segment segment(path_, label(*entries[i], i / 2));
      if (unsaved.contains(entries[i]->text())) {
        postpone(*entries[i + 1], attribute_role());
      } else {
        visit(*entries[i + 1]);
      }
    }
  }

  [[nodiscard]] Role attribute_role() const {
    return open_modules_ > 0 && role_ != Role::bookkeeping ? Role::attribute : role_;
  }

  // Only TorchScript's code tells parameters from other tensors, so all are listed.
  void visit_script_module(const Node& state) {
    const Node::Items entries = state.entries();
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Node& value = *entries[i + 1];
      if (!is_searched(value)) continue;
      const Segment segment(path_, label(*entries[i], i / 2));
      if (value.is(Kind::object) && !is_transparent(value.callable().name())) {
        visit(value);
      } else {
        postpone(value, role_);
      }
    }
  }

  static bool has_slots(const Node& state) {
    return state.is(Kind::tuple) && state.items().size() == 2 && state[1].is(Kind::dict) &&
           (state[0].is(Kind::none) || state[0].is(Kind::dict));
  }

  void visit_state(const Node& state) {
    if (!has_slots(state)) return visit(state);
    visit(state[0]);
    visit(state[1]);
  }

  void postpone_state(const Node& state) {
    if (!has_slots(state)) return postpone(state, attribute_role());
    postpone(state[0], attribute_role());
    postpone(state[1], attribute_role());
  }

  void visit_contents(const Node& node) {
    const Node::Items items = node.items();
    const Node::Items entries = node.entries();
    if (repeating_ > 0) spare_steps_ -= std::min(spare_steps_, items.size() + entries.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (!is_searched(*items[i])) continue;
      if (is_named_step(*items[i])) {
        visit_named_step(*items[i]);
        continue;
      }
      const Segment segment(path_, std::to_string(i));
      visit(*items[i]);
    }
    for (std::size_t i = 0; i < entries.size(); i += 2) visit_entry(*entries[i], *entries[i + 1], i / 2);
  }

  void visit_entry(const Node& key, const Node& value, std::size_t position) {
    if (!is_container(key) && !is_searched(value)) return;
    const Segment segment(path_, label(key, position));
    visit(value);
    if (!is_container(key)) return;
    const Segment suffix(path_, "key");
    postpone(key, role_);
  }

  // To be searched at the end, for tensors that have no name by then.
  void postpone(const Node& node, Role role) {
    if (is_searched(node) && repeating_ == 0)
      postponed_.push_back({names_.spend(path_), &node, role, Form::tensor, owner_});
  }

  void emit(const Node& node) {
    check_name(path_);
    const bool is_named = role_ != Role::bookkeeping;
    if (is_named && ++tensors_ > pickle::max_tensors) throw pickle::TooLarge::tensors();
    leaves_.push_back({names_.spend(!is_named ? "" : path_.empty() ? "tensor" : path_), &node, role_});
  }

  Dialect dialect_;
  std::vector<Mark> marks_;
  std::size_t spare_steps_;  // for containers that were walked before
  std::string path_;
  NameBudget names_;
  Values values_;
  std::vector<Leaf> leaves_;
  std::deque<Leaf> postponed_;
  const Node* last_postponed_ = nullptr;
  Role role_ = Role::tensor;
  Topic owner_ = Topic::unknown;  // of the objects that are open
  bool new_only_ = false;
  std::size_t depth_ = 0;
  std::size_t open_modules_ = 0;
  std::size_t open_estimators_ = 0;
  std::size_t repeating_ = 0;
  std::size_t cycles_ = 0;
  std::size_t tensors_ = 0;
  std::size_t searched_items_ = 0;
};

}  // namespace

void check_name(std::string_view name) {
  if (name.size() <= max_name_bytes) return;
  throw lens::unsupported("a tensor's name is above the limit of 4096 bytes. Save it under shorter keys.");
}

std::vector<Leaf> find_tensors(const pickle::Document& document, const Node& root, std::string_view prefix,
                               Dialect dialect) {
  return Walker(document, prefix, dialect).run(root);
}

}  // namespace torch
