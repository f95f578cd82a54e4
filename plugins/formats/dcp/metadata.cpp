#include "formats/dcp/metadata.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

#include "lib/pickle/document.hpp"
#include "lib/small_floats/small_floats.hpp"
#include "lib/torch/unsafe.hpp"
#include "lib/torch/view.hpp"

namespace dcp {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_fields = 64;
constexpr std::size_t max_named_imports = 8;
constexpr std::uint64_t max_pointer_bytes = 200;
constexpr const char* restore_advice =
    "Copy the metadata again. It alone says where the tensors are, so without a good copy use an earlier checkpoint.";

// Classes have moved between modules, so only their own name counts.
const Node& expect(const Node& node, std::string_view class_name) {
  const Node& state = node.state();
  const std::size_t entries = state.entries().size() + state[0].entries().size() + state[1].entries().size();
  if (node.callable().name() != class_name || entries > 2 * max_fields) {
    throw lens::damaged(fmt::format("something else stands where a {} belongs", class_name));
  }
  return node;
}

std::string_view text_of(const Node& node) {
  if (!node.is(Kind::text)) throw lens::damaged("a name or path is not text");
  if (!node.is_loaded()) throw lens::unsupported("a name or path is above the limit of 4096 bytes. Shorten it.");
  return node.text();
}

Node::Items dict_of(const Node& metadata, std::string_view field) {
  const Node& dict = metadata.attribute(field);
  if (!dict.is(Kind::dict) && !dict.is(Kind::object)) throw lens::damaged(fmt::format("it has no {}", field));
  return dict.entries();
}

// A descriptor is name[@domain][/version].
bool is_zstd(std::string_view descriptor) {
  return descriptor == "stream.zstd" || descriptor == "stream.zstd/1" || descriptor.starts_with("stream.zstd/1.");
}

Coding coding_of(const Node& transforms) {
  if (transforms.items().empty()) return Coding::archive;
  return transforms.items().size() == 1 && is_zstd(transforms[0].text()) ? Coding::zstd_archive : Coding::unknown;
}

std::string unknown_transforms(const Node& transforms) {
  std::string names;
  for (const Node* name : transforms.items().first(std::min(transforms.items().size(), max_named_imports))) {
    names += fmt::format("{}'{}'", names.empty() ? "" : " then ", name->text());
  }
  return fmt::format("it was saved through the transform {}, and only 'stream.zstd/1' alone is decoded", names);
}

void set_type(Tensor& tensor, const Node& properties) {
  const Node& dtype = properties.state().is(Kind::tuple) ? properties.state()[0] : properties.attribute("dtype");
  if (!dtype.is(Kind::global)) throw lens::damaged(fmt::format("'{}' has no dtype", tensor.spec.name));
  const torch::ElementType* type = torch::type_named(dtype.name());
  if (type == nullptr || type->coding == torch::Coding::quantized) {
    tensor.spec.state = LENS_TENSOR_UNDECODABLE;
    tensor.spec.note = fmt::format("the dtype '{}' is not decoded in a distributed checkpoint", dtype.path());
    return;
  }
  tensor.type = type;
  tensor.spec.dtype = type->dtype;
  tensor.spec.dtype_name = type->label;
  if (type->coding == torch::Coding::float4) {
    tensor.spec.dtype = LENS_F32;
    tensor.spec.encoding = small_floats::f4();
  }
}

class Reader {
 public:
  Reader(Plan& plan, std::string file, std::size_t node_count)
      : plan_(plan), file_(std::move(file)), chunks_left_(node_count) {}

  void read(const Node& metadata) {
    read_places(dict_of(expect(metadata, "Metadata"), "storage_data"));
    const Node::Items entries = dict_of(metadata, "state_dict_metadata");
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      lens::throw_if_cancelled();
      const std::string_view name = text_of(*entries[i]);
      if (entries[i + 1]->callable().name() == "BytesStorageMetadata") {
        read_object(name);
      } else {
        read_tensor(name, expect(*entries[i + 1], "TensorStorageMetadata"));
      }
    }
  }

 private:
  struct Place {
    lens::Shape origin;
    Item item;
    const Node* transforms;
  };

  void read_places(Node::Items entries) {
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Node& index = expect(*entries[i], "MetadataIndex");
      const Node& info = expect(*entries[i + 1], "_StorageInfo");
      const Node& origin = index.attribute("offset");
      const Node& transforms = info.attribute("transform_descriptors");
      const Item item{file_at(text_of(info.attribute("relative_path"))), coding_of(transforms),
                      torch::read_size(info.attribute("offset")), torch::read_size(info.attribute("length"))};
      std::uint64_t& needed = plan_.files[item.file].needed_bytes;
      needed = std::max(needed, item.end());
      places_[text_of(index.attribute("fqn"))].push_back(
          {origin.is(Kind::none) ? lens::Shape() : torch::read_shape(origin), item, &transforms});
    }
    for (auto& [name, places] : places_) std::ranges::stable_sort(places, {}, &Place::origin);
  }

  std::uint32_t file_at(std::string_view path) {
    const auto [entry, is_new] = files_.try_emplace(path, static_cast<std::uint32_t>(plan_.files.size()));
    if (is_new) plan_.files.push_back({std::string(path)});
    return entry->second;
  }

  // Sets `unread_reason` for an item that cannot be decoded.
  Item item_at(const std::vector<Place>& places, const lens::Shape& origin, std::string& unread_reason) {
    const auto place = std::ranges::lower_bound(places, origin, {}, &Place::origin);
    if (place == places.end() || place->origin != origin) {
      if (unplaced_ == nullptr) {
        unplaced_ = plan_.report({.rule = lens::rule_id::missing_tensor,
                                  .message = "the metadata lists data without saying where it is stored",
                                  .advice = restore_advice,
                                  .file = file_});
      }
      return {.fault = unplaced_};
    }
    if (place->item.coding == Coding::unknown) unread_reason = unknown_transforms(*place->transforms);
    return place->item;
  }

  void read_object(std::string_view name) {
    Object& object = plan_.objects.emplace_back(Object{std::string(name), {}});
    object.item = item_at(places_[name], {}, object.unread_reason);
  }

  void read_tensor(std::string_view name, const Node& node) {
    Tensor tensor{{.name = std::string(name), .shape = torch::read_shape(node.attribute("size"))}};
    set_type(tensor, expect(node.attribute("properties"), "TensorProperties"));
    const Node::Items chunks = node.attribute("chunks").items();
    // A pickle can give one long list to every tensor.
    if (chunks.size() > chunks_left_) throw lens::damaged("its tensors share their chunks");
    chunks_left_ -= chunks.size();
    tensor.chunks.reserve(chunks.size());
    const std::vector<Place>& places = places_[name];
    for (const Node* chunk : chunks) {
      lens::Shape origin = torch::read_shape(expect(*chunk, "ChunkStorageMetadata").attribute("offsets"));
      lens::Shape extent = torch::read_shape(chunk->attribute("sizes"));
      if (origin.size() != tensor.spec.shape.size() || extent.size() != origin.size()) {
        throw lens::damaged(fmt::format("a chunk of '{}' has another number of axes than the tensor", name));
      }
      if (torch::element_count(extent) == 0) continue;
      const Item item = item_at(places, origin, tensor.spec.note);
      tensor.chunks.push_back({std::move(origin), std::move(extent), item});
    }
    if (!tensor.spec.note.empty()) tensor.spec.state = LENS_TENSOR_UNDECODABLE;
    plan_.tensors.push_back(std::move(tensor));
  }

  Plan& plan_;
  std::string file_;
  std::size_t chunks_left_;
  std::unordered_map<std::string_view, std::uint32_t> files_;
  std::unordered_map<std::string_view, std::vector<Place>> places_;
  lens::Finding* unplaced_ = nullptr;
};

lens::Finding damage_of(const lens::Source& source, const lens::Error& error) {
  lens::Finding finding{.rule = lens::rule_id::malformed,
                        .message = fmt::format("the metadata cannot be read: {}", error.what()),
                        .advice = restore_advice,
                        .file = source.name()};
  if (source.size() == 0) {
    finding.rule = lens::rule_id::empty_file;
    finding.message = "the metadata has no bytes";
  } else if (source.read_some(0, 1) != "\x80") {
    finding.message = "the metadata is not a pickle";
  } else if (dynamic_cast<const pickle::EndsEarly*>(&error) != nullptr) {
    finding.rule = lens::rule_id::truncated;
    finding.message = fmt::format("the metadata ends early, after {} bytes, so no tensor can be found", source.size());
    finding.offset_bytes = source.size();
  }
  return finding;
}

}  // namespace

bool begins_like_metadata(std::string_view head) {
  return head.starts_with('\x80') &&
         head.substr(0, 64).find("torch.distributed.checkpoint.metadata") != std::string_view::npos;
}

Plan read_metadata(const lens::Source& source) {
  if (auto pointer = find_lfs_pointer(source)) return Plan::lost_to(std::move(*pointer));
  Plan plan;
  pickle::Document document;
  try {
    pickle::Input input(source, 0);
    const Node& root = document.load(input);
    Reader(plan, source.name(), document.node_count()).read(root);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    plan = Plan::lost_to(damage_of(source, error));
  }
  if (auto unsafe = unsafe_finding(torch::unsafe_imports(document, source), "the metadata", source.name())) {
    plan.report(std::move(*unsafe));
  }
  return plan;
}

std::optional<lens::Finding> find_lfs_pointer(const lens::Source& source) {
  if (source.size() > max_pointer_bytes) return std::nullopt;
  if (!source.read_some(0, max_pointer_bytes).starts_with("version https://git-lfs")) return std::nullopt;
  return lens::Finding{.rule = lens::rule_id::not_a_checkpoint,
                       .message = "the file is a Git LFS pointer, not the data that it stands for",
                       .advice = "Install Git LFS and run `git lfs pull` in the clone.",
                       .file = source.name()};
}

std::optional<lens::Finding> unsafe_finding(const std::vector<std::string>& imports, std::string_view subject,
                                            const std::string& file) {
  if (imports.empty()) return std::nullopt;
  const std::string names = lens::joined_up_to(imports, max_named_imports);
  return lens::Finding{
      .rule = lens::rule_id::unsafe_pickle,
      .message =
          fmt::format("{} imports {}, so loading it in Python can run a program. Nothing was run here", subject, names),
      .advice = "Do not load the checkpoint unless you trust its author. Ask for a safetensors copy.",
      .file = file};
}

}  // namespace dcp
