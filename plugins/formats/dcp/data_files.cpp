#include "formats/dcp/steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "formats/dcp/metadata.hpp"
#include "lib/safetensors/header.hpp"
#include "lib/torch/view.hpp"

namespace dcp {
namespace {

constexpr std::size_t max_files = 200'000;

template <class Visit>
void for_each_sound_item(Plan& plan, Visit visit) {
  for (Object& object : plan.objects) {
    if (object.item.fault == nullptr) visit(object.item);
  }
  for (Tensor& tensor : plan.tensors) {
    for (Chunk& chunk : tensor.chunks) {
      if (chunk.item.fault == nullptr) visit(chunk.item);
    }
  }
}

// Returns why the file cannot be read.
std::optional<lens::Finding> open_file(DataFile& file, const Folder& folder) {
  try {
    if (!file.source) file.source = folder.open(file.path);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    return lens::Finding{.rule = lens::rule_id::malformed,
                         .message = fmt::format("in the metadata, {}", error.what()),
                         .advice = "Torch writes no such path. Do not load the checkpoint unless you trust its author.",
                         .file = folder.name_of(metadata_name)};
  }
  if (file.source) return find_lfs_pointer(*file.source);
  return lens::Finding{
      .rule = lens::rule_id::missing_shard,
      .message = fmt::format("the checkpoint needs {}, which is not there", file.path),
      .advice = "Copy the file again. If ranks save to their own disks, gather the files of every node.",
      .file = folder.name_of(file.path)};
}

void open_files(Plan& plan, const Folder& folder, lens::Catalog& catalog) {
  if (plan.files.size() > max_files) {
    throw lens::unsupported(fmt::format("the metadata names {} files, and the limit is {}. Save with fewer threads.",
                                        plan.files.size(), max_files));
  }
  std::vector<std::optional<lens::Finding>> faults(plan.files.size());
  catalog.for_each(faults.size(), [&](std::size_t i) { faults[i] = open_file(plan.files[i], folder); });
  for (std::size_t i = 0; i < faults.size(); ++i) {
    if (faults[i]) plan.files[i].fault = plan.report(std::move(*faults[i]));
  }
  for_each_sound_item(plan, [&](Item& item) { item.fault = plan.files[item.file].fault; });
}

// The chunks of one file that share a safetensors blob.
struct Blob {
  std::uint32_t file;
  std::uint64_t offset_bytes;
  std::vector<std::pair<const Tensor*, Chunk*>> chunks = {};
  safetensors::Header header = {};
};

// The metadata does not name this variant. But an archive is longer than its values, and here the two are equal.
bool is_in_blob(const Tensor& tensor, const Chunk& chunk) {
  return chunk.item.fault == nullptr && chunk.item.coding == Coding::archive && tensor.type != nullptr &&
         chunk.item.length_bytes % tensor.type->bytes() == 0 &&
         chunk.item.length_bytes / tensor.type->bytes() == torch::element_count(chunk.extent);
}

std::vector<Blob> find_blobs(Plan& plan) {
  std::vector<Blob> blobs;
  std::unordered_map<std::uint32_t, std::size_t> blob_of_file;
  for (Tensor& tensor : plan.tensors) {
    for (Chunk& chunk : tensor.chunks) {
      if (!is_in_blob(tensor, chunk)) continue;
      const auto [entry, is_new] = blob_of_file.try_emplace(chunk.item.file, blobs.size());
      if (is_new) blobs.push_back({chunk.item.file, chunk.item.offset_bytes});
      blobs[entry->second].chunks.emplace_back(&tensor, &chunk);
    }
  }
  return blobs;
}

bool holds(const safetensors::Entry& entry, const Tensor& tensor, const Chunk& chunk) {
  if (entry.is_lost || entry.end - entry.begin != chunk.item.length_bytes) return false;
  if (tensor.type->coding == torch::Coding::float4) return entry.dtype == "F4";
  return entry.shape == chunk.extent && entry.dtype == lens::traits(tensor.type->dtype).name;
}

void place_chunks(Plan& plan, Blob& blob) {
  DataFile& file = plan.files[blob.file];
  lens::Finding* fault = nullptr;
  for (lens::Finding& finding : blob.header.findings) {
    finding.tensors.clear();
    fault = plan.report(std::move(finding));
    if (fault->rule == lens::rule_id::truncated) file.cut = fault;
  }
  std::unordered_map<std::string_view, const safetensors::Entry*> entries;
  for (const safetensors::Entry& entry : blob.header.entries) entries.emplace(entry.name, &entry);
  for (const auto& [tensor, chunk] : blob.chunks) {
    const auto found = entries.find(tensor->spec.name);
    if (found != entries.end() && holds(*found->second, *tensor, *chunk)) {
      chunk->item.coding = Coding::raw;
      chunk->item.offset_bytes = safetensors::storage_of(*file.source, blob.header, *found->second).offset_bytes;
      file.needed_bytes = std::max(file.needed_bytes, chunk->item.end());
      continue;
    }
    if (fault == nullptr) {
      fault = plan.report({.rule = lens::rule_id::missing_tensor,
                           .message = "the file's safetensors header lacks chunks that the metadata places in it",
                           .file = file.source->name(),
                           .offset_bytes = blob.offset_bytes});
    }
    chunk->item.fault = fault;
  }
}

void read_blobs(Plan& plan, lens::Catalog& catalog) {
  std::vector<Blob> blobs = find_blobs(plan);
  catalog.for_each(blobs.size(), [&](std::size_t i) {
    blobs[i].header = safetensors::read_header(*plan.files[blobs[i].file].source, blobs[i].offset_bytes);
  });
  for (Blob& blob : blobs) place_chunks(plan, blob);
}

// The host would miss a cut that costs only objects, or chunks that it is not given.
void find_cuts(Plan& plan) {
  for (DataFile& file : plan.files) {
    if (file.fault != nullptr || file.cut != nullptr || file.needed_bytes <= file.source->size()) continue;
    const std::uint64_t size = file.source->size();
    file.cut = plan.report(
        {.rule = lens::rule_id::truncated,
         .message = fmt::format("the file ends after {} bytes, but its items need {}", size, file.needed_bytes),
         .file = file.source->name(),
         .offset_bytes = size,
         .length_bytes = file.needed_bytes - size,
         .size = static_cast<double>(file.needed_bytes - size)});
  }
  for_each_sound_item(plan, [&](Item& item) {
    if (item.end() > plan.files[item.file].source->size()) item.fault = plan.files[item.file].cut;
  });
}

// Nothing tells which of two items is in the right place, so neither is read.
void find_shared_bytes(Plan& plan) {
  std::vector<Item*> items;
  for_each_sound_item(plan, [&](Item& item) { items.push_back(&item); });
  std::ranges::sort(items, {}, [](const Item* item) { return std::tie(item->file, item->offset_bytes); });
  Item* furthest = nullptr;
  lens::Finding* fault = nullptr;
  for (Item* item : items) {
    if (furthest != nullptr && furthest->file == item->file && item->offset_bytes < furthest->end()) {
      if (fault == nullptr) {
        fault = plan.report({.rule = lens::rule_id::malformed,
                             .message = "the metadata places several items in the same bytes",
                             .file = plan.files[item->file].source->name(),
                             .offset_bytes = item->offset_bytes,
                             .length_bytes = std::min(item->end(), furthest->end()) - item->offset_bytes});
      }
      item->fault = furthest->fault = fault;
    }
    if (furthest == nullptr || furthest->file != item->file || item->end() > furthest->end()) furthest = item;
  }
}

}  // namespace

void open_data_files(Plan& plan, const Folder& folder, lens::Catalog& catalog) {
  open_files(plan, folder, catalog);
  read_blobs(plan, catalog);
  find_cuts(plan);
  find_shared_bytes(plan);
}

}  // namespace dcp
