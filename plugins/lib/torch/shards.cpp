#include "lib/torch/shards.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "lib/pickle/input.hpp"
#include "lib/torch/names.hpp"
#include "lib/torch/outline.hpp"
#include "lib/torch/view.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_shard_depth = 12;

// Torch has kept it in three ways. Dimensions that were flattened into one are a tuple.
Shape shape_of_mesh(const Node& mesh) {
  if (const auto ranks = read_view(Call::of(mesh.attribute("mesh")))) return ranks->shape;
  const Node& layout = mesh.attribute("_layout");
  const Node& axes = layout.attribute(layout.attribute("axes").is(Kind::none) ? "shape" : "axes");
  if (axes.integer()) return {read_size(axes)};
  Shape shape;
  for (const Node* axis : axes.items().first(std::min<std::size_t>(axes.items().size(), LENS_MAX_RANK))) {
    const Node& size = axis->is(Kind::object) ? axis->attribute("shape") : *axis;
    shape.push_back(size.integer() ? read_size(size) : element_count(read_shape(size)));
  }
  return shape;
}

// Nothing unless the placements say it, and agree with the shape that is stored.
std::optional<Shape> origin_of(const Shape& whole, const Shape& local, const Shape& mesh, const Shape& position,
                               Node::Items placements) {
  if (placements.size() != mesh.size() || position.size() != mesh.size()) return std::nullopt;
  // FSDP cuts what tensor parallelism has left, although its dimension of the mesh comes first.
  const auto is_strided = [&](std::size_t i) { return placements[i]->callable().name() == "_StridedShard"; };
  std::vector<std::size_t> order(mesh.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return is_strided(i) ? 2 * mesh.size() - i : i; });
  Shape origin(whole.size());
  Shape extent = whole;
  Shape cuts(whole.size(), 1);
  for (const std::size_t i : order) {
    const std::string_view kind = placements[i]->callable().name();
    if (kind == "Replicate") continue;
    if (kind != "Shard" && !is_strided(i)) return std::nullopt;
    const std::uint64_t axis = read_size(placements[i]->attribute("dim"));
    if (axis >= whole.size() || position[i] >= mesh[i]) return std::nullopt;
    if (is_strided(i) && read_size(placements[i]->attribute("split_factor")) != cuts[axis]) return std::nullopt;
    const std::uint64_t piece = lens::checked_add(extent[axis], mesh[i] - 1) / mesh[i];
    const std::uint64_t start = std::min(extent[axis], lens::checked_multiply(piece, position[i]));
    origin[axis] += start;
    extent[axis] = std::min(piece, extent[axis] - start);
    cuts[axis] = lens::checked_multiply(cuts[axis], mesh[i]);
  }
  const bool fits = extent == local || (element_count(extent) == 0 && element_count(local) == 0);
  return fits ? std::optional(origin) : std::nullopt;
}

class Shards {
 public:
  std::string of(const Node& root) {
    visit(root, 0);
    return std::move(json_);
  }

 private:
  void visit(const Node& container, std::size_t depth) {
    const Node::Items items = container.items();
    const Node::Items entries = container.entries();
    if ((items.empty() && entries.empty()) || depth > max_shard_depth || !seen_.insert(&container).second) return;
    std::vector<std::string> plain;
    bool has_shards = false;
    for (std::size_t i = 0; i < items.size() + entries.size() / 2; ++i) {
      const std::size_t entry = 2 * (i - items.size());
      const Node& value = i < items.size() ? *items[i] : *entries[entry + 1];
      if (value.kind() < Kind::tuple) continue;
      const Segment segment(path_, i < items.size() ? std::to_string(i) : label(*entries[entry], entry / 2));
      if (add_shards(value)) {
        has_shards = true;
      } else if (!Call::of(value).torch_name().starts_with("_rebuild")) {
        visit(value, depth + 1);
      } else {
        plain.push_back(path_);
      }
    }
    // Beside a model's parameters lie its buffers. A loss or a random generator is each rank's own.
    for (const std::string& name : has_shards ? plain : std::vector<std::string>()) {
      const Topic topic = topic_of(name);
      if (topic == Topic::unknown || topic == Topic::optimizer) add(name, 0, {}, {}, std::nullopt);
    }
  }

  bool add_shards(const Node& value) {
    const Node& object = Call::of(value).torch_name().starts_with("_rebuild_parameter") ? value.arguments()[0] : value;
    const Call call = Call::of(object);
    const bool is_wrapper = call.torch_name() == "_rebuild_wrapper_subclass";
    const std::string_view kind = is_wrapper ? call.arguments[0].name() : call.torch_name();
    if (kind != "DTensor" && kind != "ShardedTensor") return false;
    const Node& state = &call.function == &object.callable() ? object.state() : object.arguments()[3];
    try {
      kind == "DTensor" ? add_dtensor(read_shape(call.arguments[2]), state.is(Kind::tuple) ? state[1] : state)
                        : add_sharded_tensor(state);
    } catch (const lens::Error& error) {
      // A tensor without an entry is not joined.
      if (!pickle::is_about_content(error)) throw;
    }
    return true;
  }

  void add_dtensor(const Shape& whole, const Node& state) {
    const Node& spec = state.find("_spec");
    if (const Node& mesh = spec.attribute("mesh"); &mesh != mesh_) {
      const Node& coordinates = mesh.attribute("_coordinate_on_dim");
      mesh_ = nullptr;
      mesh_shape_ = shape_of_mesh(mesh);
      position_ = coordinates.is(Kind::none) ? Shape() : read_shape(coordinates);
      mesh_ = &mesh;
    }
    const auto local = read_view(Call::of(state.find("_local_tensor")));
    const auto origin =
        local ? origin_of(whole, local->shape, mesh_shape_, position_, spec.attribute("placements").items())
              : std::nullopt;
    add(path_, element_count(mesh_shape_), position_.size() == 1 ? position_ : Shape(), whole, origin);
  }

  // Several shards on one rank have no name in common, so they stay apart.
  void add_sharded_tensor(const Node& state) {
    if (state[0].items().size() != 1) return;
    add(path_, read_size(state[2].attribute("local_world_size")), {read_size(state[2].attribute("local_rank"))},
        read_shape(state[1].attribute("size")),
        read_shape(state[0][0].attribute("metadata").attribute("shard_offsets")), ",true");
  }

  void add(const std::string& name, std::uint64_t ranks, const Shape& rank, const Shape& whole,
           const std::optional<Shape>& origin, std::string_view rest = {}) {
    const std::string key = json_text(names_.spend(name));
    if (key.empty()) return;
    json_.append(json_.empty() ? "" : ",").append(key).append(":[").append(std::to_string(ranks));
    for (const Shape* list : {&rank, &whole, origin ? &*origin : nullptr}) {
      if (list == nullptr) break;
      json_ += ",[";
      for (const std::uint64_t number : *list)
        json_.append(json_.ends_with('[') ? "" : ",").append(std::to_string(number));
      json_ += ']';
    }
    json_.append(rest).append("]");
  }

  const Node* mesh_ = nullptr;  // of the last DTensor, with the next two
  Shape mesh_shape_;
  Shape position_;
  std::string path_;
  std::string json_;
  NameBudget names_;
  std::unordered_set<const Node*> seen_;
};

}  // namespace

std::string shards(const Node& root) { return Shards().of(root); }

}  // namespace torch
