#include "scan/reading.hpp"

#include "catalog/validate.hpp"
#include "scan/needs.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

bool is_to_be_read(const Tensor& tensor) {
  return tensor.selected && tensor.state == TensorState::stored && !tensor.is_alias();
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

// Damage that spans several records breaks the headers between them. That is one cause, and so one finding.
void merge_neighbours(std::vector<Finding>& findings, std::size_t first) {
  constexpr std::uint64_t largest_gap_bytes = 4096;
  const auto place = [](const Finding& finding) { return std::tie(finding.file, finding.offset); };
  std::vector<Finding> found(std::make_move_iterator(findings.begin() + first),
                             std::make_move_iterator(findings.end()));
  std::stable_sort(found.begin(), found.end(), [&](const Finding& a, const Finding& b) { return place(a) < place(b); });
  findings.resize(first);
  for (auto run = found.begin(), next = run; run != found.end(); run = next) {
    std::uint64_t end = run->offset + run->length;
    for (++next; next != found.end() && next->file == run->file && next->offset != unknown &&
                 next->offset <= end + largest_gap_bytes && next->rule == rule_id::malformed;
         ++next) {
      end = std::max(end, next->offset + next->length);
      run->tensors.insert(run->tensors.end(), next->tensors.begin(), next->tensors.end());
    }
    if (next - run > 1) {
      run->length = end - run->offset;
      run->message =
          fmt::format("{} records in a row are damaged, {} in all, as by one overwrite or hole. The first: {}",
                      next - run, byte_size(run->length), run->message);
    }
    findings.push_back(std::move(*run));
  }
}

}  // namespace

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

Reading::Reading(Checkpoint& checkpoint, std::vector<std::size_t> order, unsigned workers, std::uint64_t budget_bytes)
    : checkpoint_(checkpoint), order_(std::move(order)) {
  storages_.reserve(checkpoint.open->storages.size());
  const auto add_views = [&](const Tensor& tensor, bool will_be_read) {
    for (const Piece& piece : tensor.pieces)
      storages_.try_emplace(piece.storage, *piece.storage).first->second.add_view(will_be_read);
  };
  for (const std::size_t tensor : order_) add_views(checkpoint.tensors[tensor], true);
  for (const Tensor& tensor : checkpoint.tensors) {
    if (!tensor.selected && !tensor.is_alias()) add_views(tensor, false);
  }
  if (std::vector<Need> needs = remote_needs(checkpoint.tensors, order_, storages_); !needs.empty()) {
    read_ahead_.emplace(std::move(needs), budget_bytes, workers);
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
  for (const Piece& piece : checkpoint_.tensors[tensor].pieces) {
    if (storages_.at(piece.storage).finish_view(space.scratch) && read_ahead_) read_ahead_->finish(piece.storage);
  }
}

void Reading::conclude() {
  read_ahead_.reset();
  std::vector<Tensor>& tensors = checkpoint_.tensors;
  for (const std::size_t tensor : order_) tensors[tensor].state = TensorState::read;
  const std::size_t earlier_findings = checkpoint_.findings.size();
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
  merge_neighbours(checkpoint_.findings, earlier_findings);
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
