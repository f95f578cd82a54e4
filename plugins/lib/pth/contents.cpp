#include "lib/pth/contents.hpp"

#include <fmt/core.h>

#include <map>
#include <memory>

#include <lens/sdk/export.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "lib/pickle/bytes.hpp"
#include "lib/pth/encodings.hpp"
#include "lib/pth/imports.hpp"
#include "lib/pth/legacy.hpp"
#include "lib/pth/payloads.hpp"
#include "lib/pth/saves.hpp"
#include "lib/subclasses/subclasses.hpp"
#include "lib/torch/buffers.hpp"
#include "lib/torch/numpy.hpp"
#include "lib/torch/outline.hpp"
#include "lib/torch/shards.hpp"
#include "lib/torch/subclass_records.hpp"

namespace pth {
namespace {

using pickle::Node;

constexpr std::uint64_t max_verified_part_bytes = 64 << 20;

class AbsentStorage : public lens::Error {
 public:
  AbsentStorage() : lens::Error(LENS_DAMAGED, "its storage is not in the file") {}
};

class Describer {
 public:
  Describer(const Pickle& pickle, Storages& storages, lens::Catalog& catalog)
      : pickle_(pickle), storages_(storages), catalog_(catalog) {}

  std::vector<std::string> run(const std::vector<torch::Leaf>& leaves) {
    std::size_t local_parts = 0;
    for (const torch::Leaf& leaf : leaves) {
      lens::throw_if_cancelled();
      local_parts += leaf.role == torch::Role::local_part ? 1 : 0;
      if (leaf.form == torch::Form::tensor) add(leaf);
    }
    add_unused_storages();
    if (!malformed_.message.empty()) catalog_.add(malformed_);
    if (local_parts > 0) {
      catalog_.add_fact("distributed",
                        fmt::format(R"("only one rank's part of {} tensor(s) is in this file")", local_parts));
    }
    return std::move(lost_);
  }

 private:
  // One bad tensor does not stop the others.
  void add(const torch::Leaf& leaf) {
    const bool is_listed = leaf.role != torch::Role::bookkeeping;
    lens::TensorSpec spec{leaf.name};
    try {
      describe(spec, *leaf.node);
      if (!is_listed && torch::read_view(torch::Call::of(*leaf.node))) bind(*leaf.node);
    } catch (const AbsentStorage&) {
      spec.state = LENS_TENSOR_LOST;
      lost_.push_back(spec.name.empty() ? "(unnamed)" : spec.name);
    } catch (const ChecksumMismatch& mismatch) {
      spec.state = LENS_TENSOR_LOST;
      note_mismatch(spec.name, mismatch);
      mark_used(torch::Call::of(*leaf.node).arguments, 3);
    } catch (const lens::Error& error) {
      if (!pickle::is_about_content(error)) throw;
      spec.state = error.status() == LENS_DAMAGED ? LENS_TENSOR_LOST : LENS_TENSOR_UNDECODABLE;
      spec.note = error.what();
      if (spec.state == LENS_TENSOR_LOST) note_malformed(spec, is_listed);
      mark_used(torch::Call::of(*leaf.node).arguments, 3);
    }
    if (spec.state != LENS_TENSOR_STORED) {
      spec.pieces.clear();
      spec.encoding.reset();
    }
    if (is_listed) catalog_.add(spec);
  }

  void describe(lens::TensorSpec& spec, const Node& node) {
    if (const auto array = torch::numpy::Array::of(node)) return describe_array(spec, *array);
    if (const auto buffer = torch::Buffer::of(node)) return describe_buffer(spec, *buffer);
    if (torch::is_storage(node)) return describe_view(spec, whole(node));
    const torch::Call call = torch::Call::of(node);
    if (auto view = torch::read_view(call)) return describe_view(spec, std::move(*view));
    if (call.torch_name() == "_rebuild_sparse_tensor") return describe_sparse(spec, call.arguments, bind_);
    if (call.torch_name() == "_rebuild_meta_tensor_no_storage") {
      spec.shape = torch::read_shape(call.arguments[1]);
      spec.dtype = torch::read_dtype(call.arguments[0]).dtype;
      spec.state = LENS_TENSOR_PLACEHOLDER;
      return;
    }
    if (node.is(pickle::Kind::persistent))
      throw lens::unsupported("it refers to data outside the pickle in an unknown way");
    throw lens::unsupported(fmt::format("it is rebuilt by '{}' in a way that is not known", call.function.path()));
  }

  void describe_view(lens::TensorSpec& spec, torch::View view) {
    spec.shape = view.shape;
    const auto [slot, ref] = resolve(*view.storage);
    if (view.type == nullptr) view.type = ref.type;
    spec.dtype = view.type->dtype;
    spec.dtype_name = view.type->label;
    const StoredView stored = place(std::move(view), slot, ref);
    spec.pieces.push_back({0, {stored.view.offset * stored.view.type->bytes(), stored.view.strides}});
    set_element_type(spec, stored, bind_);
    if (!slot->id) slot->id = slot->record.add_to(catalog_);
    spec.pieces.front().storage = *slot->id;
  }

  void describe_array(lens::TensorSpec& spec, const torch::numpy::Array& array) {
    spec.shape = array.read_shape();
    const torch::numpy::Dtype type = torch::numpy::read_dtype(array.dtype);
    spec.dtype = type.dtype;
    const std::uint64_t size = lens::checked_multiply(torch::element_count(spec.shape), lens::traits(type.dtype).bytes);
    const auto bytes = pickle::Bytes::of(array.data);
    if (!bytes) throw lens::unsupported("its data is not given as bytes");
    bytes->check_size(size);
    const std::pair identity(&array.dtype, &array.data);
    auto known = arrays_.find(identity);
    if (known == arrays_.end()) known = arrays_.emplace(identity, add_storage(*bytes, size, type.is_big_endian)).first;
    spec.pieces.push_back({known->second, {0, array.read_strides()}});
  }

  void describe_buffer(lens::TensorSpec& spec, const torch::Buffer& buffer) {
    spec.dtype = buffer.type.dtype;
    const std::uint64_t width = lens::traits(spec.dtype).bytes;
    const std::uint64_t size = size_of(buffer.bytes);
    const std::uint64_t rest = size - std::min(size, buffer.offset_bytes);
    spec.shape = buffer.shape.value_or(torch::Shape{(rest + width - 1) / width});
    const std::uint64_t needed = lens::checked_multiply(torch::element_count(spec.shape), width);
    if (needed > rest || buffer.offset_bytes > size) {
      throw lens::damaged(fmt::format("it needs {} bytes, and its buffer has {}", needed, rest));
    }
    spec.pieces.push_back({add_storage(buffer.bytes, size, buffer.type.is_big_endian), {buffer.offset_bytes}});
  }

  lens::StorageId add_storage(const pickle::Bytes& bytes, std::uint64_t size, bool is_big_endian) {
    const bool is_addressed = bytes.offset_bytes() != lens::unknown;
    lens::Storage storage{is_addressed ? pickle_.source : bytes.open(pickle_.source, size),
                          is_addressed ? bytes.offset_bytes() : 0, size};
    if (is_big_endian) storage.flags |= LENS_STORAGE_BIG_ENDIAN;
    return catalog_.add(storage);
  }

  // Bytes that are written as text have to be counted.
  std::uint64_t size_of(const pickle::Bytes& bytes) {
    const auto [known, is_new] = byte_counts_.emplace(&bytes.string(), 0);
    if (is_new) known->second = bytes.count(pickle_.source);
    return known->second;
  }

  torch::View whole(const Node& storage) {
    const torch::StorageRef ref = resolve(storage).second;
    return {&storage, ref.type, 0, {ref.size_bytes / ref.type->bytes()}, {1}};
  }

  std::pair<Storages::Slot*, torch::StorageRef> resolve(const Node& storage) {
    if (!storage.is(pickle::Kind::object) || !torch::is_storage(storage)) {
      const torch::StorageRef ref = torch::read_storage(storage);
      return {storages_.find(ref.key), ref};
    }
    // Outside torch.save, a storage pickles as a whole legacy file of its own.
    std::unique_ptr<LegacyFile>& file = embedded_[&storage];
    if (!file) {
      const auto bytes = pickle::Bytes::of(storage.arguments()[0]);
      if (!bytes) throw lens::unsupported("its storage is not given as bytes");
      auto opened = std::make_unique<LegacyFile>();
      const lens::Source source = bytes->open(pickle_.source);
      opened->load(source);
      // A slice shares the pickle's decoder, which the next storage needs where it is.
      if (bytes->offset_bytes() == lens::unknown) source.rest();
      file = std::move(opened);
    }
    const torch::StorageRef ref = torch::read_storage(*file->root);
    return {file->storages.find(ref.key), ref};
  }

  static StoredView place(torch::View view, Storages::Slot* slot, const torch::StorageRef& ref) {
    if (slot == nullptr) throw AbsentStorage();
    slot->is_used = true;
    if (view.type == nullptr) view.type = ref.type;
    view.offset = torch::element_count(view.shape) == 0 ? 0 : lens::checked_add(view.offset, ref.first_element);
    // The shape of a quantized tensor counts values, even where several share an element.
    const std::uint64_t packing = view.type->coding == torch::Coding::quantized ? view.type->values_per_element : 1;
    const std::uint64_t elements = lens::checked_add(view.end(), packing - 1) / packing;
    const std::uint64_t needed = std::max(ref.size_bytes, lens::checked_multiply(elements, view.type->bytes()));
    const zip::Member& member = slot->record.member;
    if (needed > member.size_bytes) {
      throw lens::damaged(fmt::format("it needs {} bytes, and its storage at byte {} has {}", needed,
                                      member.header_offset, member.size_bytes));
    }
    return {slot->record, std::move(view)};
  }

  // For tensors that the host does not scan. Only now can a wrong CRC-32 become a finding of its own, so it is checked
  // while that costs little. Scales and the parts of sparse tensors are checked again when they are loaded.
  StoredView bind(const Node& tensor) {
    auto view = torch::read_view(torch::Call::of(tensor));
    if (!view) throw lens::unsupported("it is made from something that is not a strided tensor");
    const auto [slot, ref] = resolve(*view->storage);
    StoredView stored = place(std::move(*view), slot, ref);
    const Record& record = stored.record;
    if (!record.file.is_remote() && record.member.size_bytes <= max_verified_part_bytes - verified_part_bytes_) {
      verified_part_bytes_ += record.member.size_bytes;
      record.verify();
    }
    return stored;
  }

  // The storages of a tensor that was refused need no report of their own.
  void mark_used(const Node& arguments, int depth) {
    constexpr std::size_t max_arguments = 8;
    for (std::size_t i = 0; i < std::min(arguments.items().size(), max_arguments); ++i) {
      const Node& argument = arguments[i];
      if (Storages::Slot* slot = storages_.find(argument.persistent_id()[2].text())) slot->is_used = true;
      if (depth > 1) mark_used(argument.is(pickle::Kind::object) ? argument.arguments() : argument, depth - 1);
    }
  }

  void add_unused_storages() {
    for (const Storages::Slot& slot : storages_.slots()) {
      const zip::Member& member = slot.record.member;
      // After damage, the tensors that used them may be among the malformed.
      if (slot.is_used || member.size_bytes == 0 || !malformed_.message.empty()) continue;
      catalog_.add(lens::TensorSpec{.name = member.name,
                                    .dtype = LENS_U8,
                                    .shape = {member.size_bytes},
                                    .state = LENS_TENSOR_UNDECODABLE,
                                    .note = "no tensor that could be found in the pickle uses this storage"});
    }
  }

  void note_mismatch(const std::string& name, const ChecksumMismatch& mismatch) {
    lens::Finding finding{.rule = lens::rule_id::checksum_mismatch,
                          .message = mismatch.what(),
                          .file = pickle_.source.name(),
                          .offset_bytes = mismatch.offset_bytes,
                          .length_bytes = mismatch.length_bytes};
    if (!name.empty()) finding.tensors.push_back(name);
    catalog_.add(finding);
  }

  void note_malformed(const lens::TensorSpec& spec, bool is_listed) {
    if (is_listed) malformed_.tensors.push_back(spec.name);
    if (!malformed_.message.empty()) return;
    malformed_.message = is_listed ? fmt::format("'{}' cannot be rebuilt: {}", spec.name, spec.note) : spec.note;
    malformed_.file = pickle_.source.name();
  }

  const Pickle& pickle_;
  Storages& storages_;
  lens::Catalog& catalog_;
  const Bind bind_ = [this](const Node& tensor) { return bind(tensor); };
  std::map<std::pair<const Node*, const Node*>, lens::StorageId> arrays_;
  std::unordered_map<const Node*, std::unique_ptr<LegacyFile>> embedded_;
  std::unordered_map<const Node*, std::uint64_t> byte_counts_;
  std::vector<std::string> lost_;
  std::uint64_t verified_part_bytes_ = 0;
  lens::Finding malformed_{lens::rule_id::malformed, ""};
};

}  // namespace

std::vector<std::string> add_tensors(const Pickle& pickle, Storages& storages, lens::Catalog& catalog,
                                     std::string_view prefix) {
  std::vector<torch::Leaf> leaves = torch::find_tensors(pickle.document, pickle.root, prefix);
  std::vector<std::string> lost = add_leaves(pickle, leaves, storages, catalog);
  if (!prefix.empty()) return lost;
  const auto is_storage = [](const Node* id) { return torch::is_storage(*id); };
  if (pickle.document.has_printed_ids() && std::ranges::any_of(pickle.document.persistent_ids(), is_storage)) {
    catalog.add(lens::Finding{
        .rule = lens::rule_id::malformed,
        .message =
            "it was saved with pickle_protocol=0, which turns the storages' ids into text, so torch.load refuses it",
        .advice = "Save it again with the default protocol.",
        .file = pickle.source.name(),
        .key = "protocol"});
  }
  if (lost.empty()) judge_save(pickle, leaves, catalog);
  const auto add_document = [&](const char* name, const std::string& members) {
    if (!members.empty()) catalog.add(lens::Document{name, "", pickle.source.name(), '{' + members + '}'});
  };
  const torch::Outline outline = torch::outline(pickle.document, pickle.root);
  add_document(lens::document_name::state, outline.state);
  add_document(lens::document_name::sizes, outline.sizes);
  if (std::ranges::count(leaves, torch::Role::local_part, &torch::Leaf::role) > 0)
    add_document(lens::document_name::shards, torch::shards(pickle.root));
  return lost;
}

std::vector<std::string> add_leaves(const Pickle& pickle, std::vector<torch::Leaf>& leaves, Storages& storages,
                                    lens::Catalog& catalog) {
  std::vector<std::string> lost = Describer(pickle, storages, catalog).run(leaves);
  if (const std::string json = torch::subclass_records(pickle.document, leaves); !json.empty())
    catalog.add(lens::Document{subclasses::document_name, "", pickle.source.name(), json});
  Payloads payloads(catalog);
  std::erase_if(leaves, [&](const torch::Leaf& leaf) { return !payloads.add_leaf(pickle, leaf); });
  list_unknown_calls(pickle.document, pickle.source, catalog);
  return lost;
}

}  // namespace pth
