#include "lib/ndarray/objects.hpp"

#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "lib/pickle/bytes.hpp"
#include "lib/pth/contents.hpp"
#include "lib/pth/imports.hpp"
#include "lib/pth/saves.hpp"
#include "lib/torch/numpy.hpp"

namespace ndarray {
namespace {

struct Placed {
  Array array;
  Region& region;
};

// Finds the bytes of pickled arrays.
class Placer {
 public:
  Placer(const lens::Storage& whole, PickledDtypes& dtypes) : whole_{whole}, dtypes_(dtypes) {}

  Placed place(const torch::numpy::Array& pickled) {
    Array array{dtypes_.read(pickled.dtype), pickled.read_shape(), pickled.read_strides(), 0};
    if (array.dtype.has_objects() && pickled.data.is(pickle::Kind::list)) return {std::move(array), whole_};
    const auto bytes = pickle::Bytes::of(pickled.data);
    if (!bytes || array.dtype.has_objects()) throw lens::damaged("it has no data");
    const std::uint64_t size = array.bytes();
    bytes->check_size(size);
    if (bytes->offset_bytes() == lens::unknown) return {std::move(array), decoded(pickled.data, *bytes, size)};
    array.offset_bytes = bytes->offset_bytes();
    lens::checked_add(array.offset_bytes, size);
    return {std::move(array), whole_};
  }

 private:
  // Protocol 2 writes bytes as text.
  Region& decoded(const pickle::Node& data, const pickle::Bytes& bytes, std::uint64_t size) {
    const auto found = texts_.find(&data);
    if (found != texts_.end()) return found->second;
    return texts_.emplace(&data, Region{{bytes.open(whole_.storage.source, size), 0, size}}).first->second;
  }

  Region whole_;
  PickledDtypes& dtypes_;
  std::unordered_map<const pickle::Node*, Region> texts_;
};

}  // namespace

void Objects::load(pickle::Input& input, const pickle::Document::BuildHook& after_build) {
  try {
    root_ = &document_.load(input, after_build);
  } catch (const pickle::EndsEarly& error) {
    failure_ = error;
    ends_early_ = true;
  } catch (const lens::Error& error) {
    if (!pickle::is_about_content(error)) throw;
    failure_ = error;
  }
}

bool Objects::check_imports(const lens::Source& source, lens::Catalog& catalog) const {
  const bool is_unsafe = pth::check_imports(document_, source, catalog);
  source.rest();
  return is_unsafe;
}

void Objects::add_to(Arrays& arrays, const lens::Storage& whole, std::string_view prefix) {
  const lens::Source source = whole.source;
  const std::size_t first_guess = document_.node_count();
  if (root_ == nullptr) root_ = &document_.salvage();
  Placer placer(whole, dtypes_);
  std::vector<torch::Leaf> others;
  lens::Finding malformed{.rule = lens::rule_id::malformed, .message = "", .file = source.name()};
  std::vector<torch::Leaf> leaves = torch::find_tensors(document_, *root_, prefix, torch::Dialect::numpy);
  NameLimit names;
  for (const torch::Leaf& leaf : leaves) {
    if (torch::numpy::Array::of(*leaf.node)) names.count(leaf.name);
  }
  for (torch::Leaf& leaf : leaves) {
    lens::throw_if_cancelled();
    const auto pickled = torch::numpy::Array::of(*leaf.node);
    if (leaf.role == torch::Role::bookkeeping) continue;
    if (leaf.node->id() >= first_guess) {
      arrays.add_lost(leaf.name);
      continue;
    }
    if (!pickled) {
      others.push_back(std::move(leaf));
      continue;
    }
    if (pickled->may_hold_numbers()) held_.push_back(leaf);
    std::optional<Placed> placed;
    try {
      placed.emplace(placer.place(*pickled));
    } catch (const lens::Error& error) {
      if (!pickle::is_about_content(error)) throw;
      error.status() == LENS_UNSUPPORTED && !failure_ ? arrays.add_unread(leaf.name, error.what())
                                                      : arrays.add_lost(leaf.name);
      if (error.status() == LENS_UNSUPPORTED || failure_) continue;
      if (malformed.tensors.empty())
        malformed.message = fmt::format("'{}' cannot be rebuilt: {}", leaf.name, error.what());
      malformed.tensors.push_back(leaf.name);
    }
    if (placed) arrays.add(leaf.name, placed->array, placed->region);
  }
  pth::Storages none;
  for (std::string& name : pth::add_leaves({document_, *root_, source}, others, none, arrays.catalog())) {
    if (malformed.tensors.empty()) malformed.message = "the pickle refers to storages that are not in this file";
    malformed.tensors.push_back(std::move(name));
  }
  if (!malformed.tensors.empty()) arrays.catalog().add(malformed);
  held_.insert(held_.end(), others.begin(), others.end());
  source.rest();
}

void Objects::judge_save(const lens::Source& source, lens::Catalog& catalog) const {
  // np.save puts a dict into an array without axes.
  const auto box = torch::numpy::Array::of(root());
  const bool is_boxed = box && box->data.items().size() == 1;
  pth::judge_save({document_, is_boxed ? box->data[0] : root(), source}, held_, catalog);
}

}  // namespace ndarray
