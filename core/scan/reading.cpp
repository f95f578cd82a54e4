#include "scan/reading.hpp"

#include "catalog/validate.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

bool is_to_be_read(const Tensor& tensor) {
  return tensor.selected && tensor.state == TensorState::stored && !tensor.is_alias();
}

// Files in the order of their names, and within a file by offset.
std::vector<std::size_t> in_file_order(const std::vector<Tensor>& tensors) {
  std::vector<std::tuple<std::string_view, std::uint64_t, std::uint64_t, std::size_t>> places;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_to_be_read(tensors[i])) continue;
    if (tensors[i].pieces.empty()) {
      places.emplace_back("", 0, 0, i);
      continue;
    }
    const Piece& piece = tensors[i].pieces.front();
    const Extent& storage = piece.storage->declared();
    places.emplace_back(storage.source->name(), storage.in_file().offset, storage.offset + piece.layout.offset, i);
  }
  std::sort(places.begin(), places.end());
  std::vector<std::size_t> order;
  for (const auto& place : places) order.push_back(std::get<3>(place));
  return order;
}

Finding mismatch(const Extent& extent, const ChecksumResult& result) {
  const FileRange range = extent.in_file();
  return {.rule = rule_id::checksum_mismatch,
          .message =
              fmt::format("these {} are not what was saved: their {} is {:08x}, and the file recorded {:08x}",
                          byte_size(extent.length), extent.checksum_kind == LENS_CHECKSUM_CRC32 ? "CRC-32" : "CRC-32C",
                          result.computed, result.stored),
          .file = std::string(extent.source->name()),
          .offset = range.file != nullptr ? range.offset : unknown,
          .length = range.file != nullptr ? range.length : unknown};
}

}  // namespace

Reading::Reading(Checkpoint& checkpoint) : checkpoint_(checkpoint), order_(in_file_order(checkpoint.tensors)) {
  storages_.reserve(checkpoint.open->storages.size());
  for (const Tensor& tensor : checkpoint.tensors) {
    if (tensor.is_alias() || (tensor.selected && !is_to_be_read(tensor))) continue;
    for (const Piece& piece : tensor.pieces) {
      storages_.try_emplace(piece.storage, *piece.storage).first->second.add_view(tensor.selected);
    }
  }
}

std::uint64_t Reading::total_bytes() const {
  std::uint64_t total = 0;
  for (const std::size_t tensor : order_) total += checkpoint_.tensors[tensor].stored_bytes();
  return total;
}

std::unique_ptr<TensorReader> Reading::open(std::size_t tensor) {
  return std::make_unique<TensorReader>(checkpoint_.tensors[tensor], storages_);
}

void Reading::fail(std::size_t tensor, std::uint64_t slab, const Error& error) {
  if (error.status() > LENS_UNAVAILABLE) throw error;
  const auto* located = dynamic_cast<const StorageError*>(&error);
  const Failure failure{slab, located != nullptr ? *located : StorageError(error, nullptr)};
  const std::lock_guard lock(mutex_);
  Failure& kept = failures_.try_emplace(tensor, failure).first->second;
  if (slab < kept.slab) kept = failure;
}

void Reading::finish(std::size_t tensor, ReadSpace& space) {
  for (const Piece& piece : checkpoint_.tensors[tensor].pieces) storages_.at(piece.storage).finish_view(space.scratch);
}

void Reading::conclude() {
  std::vector<Tensor>& tensors = checkpoint_.tensors;
  for (const std::size_t tensor : order_) tensors[tensor].state = TensorState::read;
  FindingGroups findings(checkpoint_.findings);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].selected || (tensors[i].is_alias() && tensors[i].state != TensorState::stored)) continue;
    const auto failure = failures_.find(tensors[i].is_alias() ? tensors[i].alias_of : i);
    if (failure != failures_.end()) {
      record_unreadable(checkpoint_, tensors[i], failure->second.error, failure->second.error.storage(), findings);
    } else if (tensors[i].is_alias()) {
      tensors[i].state = TensorState::read;
    }
  }
  report_checksums(findings);
}

void Reading::report_checksums(FindingGroups& findings) {
  for (const auto& [storage, scan] : storages_) {
    if (scan.result().verdict != ChecksumResult::Verdict::proven) continue;
    checkpoint_.bytes_checksummed += scan.storage().exact().length;
  }
  for (Tensor& tensor : checkpoint_.tensors) {
    if (tensor.state != TensorState::read) continue;
    for (const Piece& piece : tensor.pieces) {
      const ChecksumResult& result = storages_.at(piece.storage).result();
      if (result.failure) {
        record_unreadable(checkpoint_, tensor, *result.failure, piece.storage, findings);
      } else if (result.verdict == ChecksumResult::Verdict::mismatch) {
        Finding finding = mismatch(piece.storage->exact(), result);
        finding.tensors = {tensor.name};
        findings.add(std::move(finding));
      }
    }
  }
}

}  // namespace lens::core
