#include "scan/reading.hpp"

#include "catalog/validate.hpp"
#include "scan/derived_reader.hpp"
#include "scan/needs.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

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

FilePlace file_place(const Checkpoint& checkpoint, std::size_t tensor) {
  const std::vector<Piece>& pieces = checkpoint.tensors[checkpoint.roots_of(tensor).front()].pieces;
  if (pieces.empty()) return {};
  const Extent& storage = pieces.front().storage->declared();
  return {storage.source->name(), storage.in_file().offset, storage.offset + pieces.front().layout.offset};
}

Source* stream_of(const Checkpoint& checkpoint, std::size_t tensor) {
  const std::vector<Piece>& pieces = checkpoint.tensors[checkpoint.roots_of(tensor).front()].pieces;
  const bool has_one = pieces.size() == 1 || (!pieces.empty() && checkpoint.at(tensor).is_view());
  return has_one ? pieces.front().storage->declared().source->stream() : nullptr;
}

Reading::Reading(Checkpoint& checkpoint, const std::vector<std::size_t>& order, unsigned workers,
                 std::uint64_t budget_bytes)
    : checkpoint_(checkpoint), is_read_(checkpoint.tensors.size()) {
  const std::vector<Tensor>& tensors = checkpoint.tensors;
  storages_.reserve(checkpoint.open->storages.size());
  find_shared(order);
  std::vector<std::size_t> roots;
  for (const std::size_t tensor : order) {
    for (const std::size_t root : checkpoint.roots_of(tensor)) {
      if (const auto shared = shared_.find(root); shared != shared_.end() && shared->second.pending_uses++ > 0)
        continue;
      roots.push_back(root);
      is_read_[root] = true;
      for (const Piece& piece : tensors[root].pieces)
        storages_.try_emplace(piece.storage, *piece.storage).first->second.add_view(true);
    }
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    // What an earlier pass has read may be read again for the checksum, so that the last pass verifies it.
    if (is_read_[i] || tensors[i].state != TensorState::stored || tensors[i].is_alias()) continue;
    for (const Piece& piece : tensors[i].pieces) {
      if (const auto shared = storages_.find(piece.storage); shared != storages_.end()) shared->second.add_view(false);
    }
  }
  if (std::vector<Need> needs = remote_needs(tensors, roots, storages_); !needs.empty()) {
    read_ahead_.emplace(std::move(needs), budget_bytes, workers);
  }
}

void Reading::find_shared(const std::vector<std::size_t>& order) {
  const auto is_compressed = [](const Piece& piece) { return piece.storage->declared().source->is_sequential(); };
  std::map<std::size_t, std::size_t> view_counts;
  for (const std::size_t tensor : order) {
    if (!checkpoint_.at(tensor).is_view()) continue;
    for (const std::size_t root : checkpoint_.roots_of(tensor)) ++view_counts[root];
  }
  for (const auto& [root, count] : view_counts) {
    const std::vector<Piece>& pieces = checkpoint_.tensors[root].pieces;
    if (count > 1 && std::any_of(pieces.begin(), pieces.end(), is_compressed)) shared_.try_emplace(root);
  }
}

std::shared_ptr<const Reader> Reading::open_stored(std::size_t root) {
  const Tensor& tensor = checkpoint_.tensors[root];
  const auto found = shared_.find(root);
  if (found == shared_.end()) return std::make_shared<TensorReader>(tensor, storages_);
  Shared& shared = found->second;
  const std::lock_guard lock(shared.mutex);
  if (!shared.reader && !shared.failure) {
    try {
      shared.reader = staged_reader(tensor, TensorReader(tensor, storages_));
    } catch (const Error&) {
      shared.failure = std::current_exception();
    }
  }
  if (shared.failure) std::rethrow_exception(shared.failure);
  return shared.reader;
}

std::shared_ptr<const Reader> Reading::open(std::size_t index) {
  const Tensor& tensor = checkpoint_.at(checkpoint_.untied(index));
  if (!tensor.derivation) return open_stored(checkpoint_.untied(index));
  std::vector<OpenInput> inputs;
  for (const std::size_t input : tensor.derivation->inputs) inputs.push_back({&checkpoint_.at(input), open(input)});
  return derived_reader(tensor, std::move(inputs));
}

void Reading::fail(std::size_t tensor, std::uint64_t slab, const Error& error) {
  if (error.status() > LENS_UNAVAILABLE) throw error;
  const auto* located = dynamic_cast<const StorageError*>(&error);
  const Failure failure{slab, located != nullptr ? *located : StorageError(error, nullptr)};
  const std::vector<std::size_t> roots = checkpoint_.roots_of(tensor);
  const auto culprit = std::find_if(roots.begin(), roots.end(), [&](std::size_t root) {
    const std::vector<Piece>& pieces = checkpoint_.tensors[root].pieces;
    return std::any_of(pieces.begin(), pieces.end(),
                       [&](const Piece& p) { return p.storage == failure.error.storage(); });
  });
  const std::lock_guard lock(mutex_);
  Failure& kept = failures_.try_emplace(culprit != roots.end() ? *culprit : roots.front(), failure).first->second;
  if (slab < kept.slab) kept = failure;
}

void Reading::finish(std::size_t tensor, ReadSpace& space) {
  for (const std::size_t root : checkpoint_.roots_of(tensor)) {
    if (const auto shared = shared_.find(root); shared != shared_.end()) {
      const std::lock_guard lock(shared->second.mutex);
      if (--shared->second.pending_uses > 0) continue;
      shared->second.reader.reset();
    }
    for (const Piece& piece : checkpoint_.tensors[root].pieces) {
      if (storages_.at(piece.storage).finish_view(space.scratch) && read_ahead_) read_ahead_->finish(piece.storage);
    }
  }
}

void Reading::conclude() {
  read_ahead_.reset();
  const std::size_t earlier_findings = checkpoint_.findings.size();
  FindingGroups findings(checkpoint_.findings);
  for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) {
    Tensor& tensor = checkpoint_.tensors[i];
    const std::size_t root = checkpoint_.untied(i);
    if (!is_read_[root] || (tensor.is_alias() && !tensor.selected)) continue;
    if (const auto failure = failures_.find(root); failure != failures_.end()) {
      record_unreadable(checkpoint_, tensor, failure->second.error, failure->second.error.storage(), findings);
    } else {
      tensor.state = TensorState::read;
      report_checksums(tensor, findings);
    }
  }
  merge_neighbours(checkpoint_.findings, earlier_findings);
  for (const auto& [storage, scan] : storages_) {
    if (scan.result().verdict == ChecksumResult::Verdict::none) continue;
    if (scan.result().verdict == ChecksumResult::Verdict::proven)
      checkpoint_.bytes_checksummed += scan.storage().exact().length;
    scan.storage().forget_checksum();
  }
}

void Reading::report_checksums(Tensor& tensor, FindingGroups& findings) {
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

}  // namespace lens::core
