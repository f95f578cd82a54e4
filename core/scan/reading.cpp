#include "scan/reading.hpp"

#include "scan/copies.hpp"
#include "scan/derived_reader.hpp"
#include "scan/needs.hpp"
#include "support/parallel.hpp"

namespace lens::core {

namespace {

bool dwarfs(std::uint64_t bytes, std::uint64_t wanted_bytes) { return bytes / 2 > (1 << 20) + wanted_bytes; }

}  // namespace

FilePlace file_place(const Checkpoint& checkpoint, std::size_t tensor) {
  const std::vector<Piece>& pieces = checkpoint.tensors[checkpoint.roots_of(tensor).front()].pieces;
  if (pieces.empty()) return {};
  const Extent& storage = pieces.front().storage->declared();
  const std::uint64_t start = storage.offset + pieces.front().layout.offset;
  const FileRange range = storage.source->in_file(start, 0);
  // The members of an archive have names of their own, and are read in the archive's order.
  const std::string_view file = range.file != nullptr ? range.file->name() : storage.source->name();
  return {file, storage.in_file().offset, range.decoded_offset, start};
}

Source* stream_of(const Checkpoint& checkpoint, std::size_t tensor) {
  const std::vector<Piece>& pieces = checkpoint.tensors[checkpoint.roots_of(tensor).front()].pieces;
  const bool has_one = pieces.size() == 1 || (!pieces.empty() && checkpoint.at(tensor).is_view());
  return has_one ? pieces.front().storage->declared().source->stream() : nullptr;
}

bool is_remote(const Checkpoint& checkpoint, std::size_t tensor) {
  const std::vector<Piece>& pieces = checkpoint.tensors[checkpoint.roots_of(tensor).front()].pieces;
  return !pieces.empty() && pieces.front().storage->declared().source->is_remote();
}

Reading::Reading(Checkpoint& checkpoint, const std::vector<std::size_t>& order, unsigned workers,
                 std::uint64_t budget_bytes, Checksums checksums)
    : checkpoint_(checkpoint), is_read_(checkpoint.tensors.size()) {
  const std::vector<Tensor>& tensors = checkpoint.tensors;

  find_shared(order);
  std::vector<std::size_t> roots;
  bool is_any_remote = false;
  std::vector<char> is_plain(order.size());
  parallel_for_tensors(order.size(), workers, [&](std::size_t i) {
    const Tensor& tensor = checkpoint.at(order[i]);
    is_plain[i] = !tensor.derivation && !tensor.is_alias() &&
                  std::ranges::none_of(tensor.storages(), [](const Storage* storage) { return needs_scan(*storage); });
  });
  roots.reserve(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (is_plain[i] != 0) {
      is_read_[roots.emplace_back(order[i])] = true;
      continue;
    }
    for (const std::size_t root : checkpoint.roots_of(order[i])) {
      if (const auto shared = shared_.find(root); shared != shared_.end() && shared->second.pending_uses++ > 0)
        continue;
      roots.push_back(root);
      is_read_[root] = true;
      for (Storage* storage : tensors[root].storages()) {
        storages_.add_view(*storage, true);
        is_any_remote |= storage->declared().source->is_remote();
      }
    }
  }
  leave_out_unread_views(checksums, roots);
  if (!is_any_remote) return;
  std::vector<Need> needs = remote_needs(tensors, roots, storages_);
  if (checksums == Checksums::if_cheap && order.size() == 1) {
    // A place in a compressed stream is planned as all of the stream, which would be fetched again for each tensor.
    std::erase_if(needs, [bytes = checkpoint.stored_bytes(order.front())](const Need& need) {
      return dwarfs(need.range.length, bytes);
    });
  }
  if (!needs.empty()) read_ahead_.emplace(std::move(needs), budget_bytes, workers);
}

void Reading::leave_out_unread_views(Checksums checksums, const std::vector<std::size_t>& roots) {
  const std::vector<Tensor>& tensors = checkpoint_.tensors;
  if (checksums == Checksums::if_cheap) {
    for (const std::size_t root : roots) {
      for (Storage* storage : tensors[root].storages()) {
        if (dwarfs(storage->declared().length, tensors[root].stored_bytes())) storages_.add_view(*storage, false);
      }
    }
    return;
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    // A checksum needs all of its storage. Only --include on a remote one goes without, to fetch no more than it names.
    if (is_read_[i] || tensors[i].included || tensors[i].state != TensorState::stored || tensors[i].is_alias())
      continue;
    for (const Storage* storage : tensors[i].storages()) {
      StorageScan* shared = storages_.find(storage);
      if (shared != nullptr && storage->declared().source->is_remote()) shared->add_view(false);
    }
  }
}

void Reading::find_shared(const std::vector<std::size_t>& order) {
  if (checkpoint_.derived.empty()) return;
  struct Uses {
    std::size_t views = 0;
    std::size_t others = 0;
  };
  std::vector<std::pair<std::size_t, bool>> roots;  // and whether a view reads it
  for (const std::size_t tensor : order) {
    for (const std::size_t root : checkpoint_.roots_of(tensor)) {
      const auto is_slow = [](const Piece& piece) {
        return piece.storage->declared().source->is_sequential() || piece.storage->declared().source->is_remote();
      };
      if (std::ranges::any_of(checkpoint_.tensors[root].pieces, is_slow))
        roots.emplace_back(root, checkpoint_.at(tensor).is_view());
    }
  }
  std::map<std::size_t, Uses> uses;
  for (const auto& [root, is_view] : roots) ++(is_view ? uses[root].views : uses[root].others);
  for (const auto& [root, count] : uses) {
    const Tensor& tensor = checkpoint_.tensors[root];
    // Views read their own shares, but a part of a weight is read whole: as it is stored, and to be decoded.
    const bool is_read_twice = tensor.part_of != no_tensor && count.others > 0 && count.views + count.others > 1;
    const auto is_costly = [&, views = count.views](const Piece& piece) {
      const Source& source = *piece.storage->declared().source;
      return source.is_sequential() ? views > 1 || is_read_twice : source.is_remote() && is_read_twice;
    };
    if (std::ranges::any_of(tensor.pieces, is_costly)) shared_.try_emplace(root);
  }
}

std::shared_ptr<const Reader> Reading::open_stored(std::size_t root) {
  const Tensor& tensor = checkpoint_.tensors[root];
  if (!tensor.copies->empty()) {
    return comparing_reader(tensor, storages_, [this, root](std::size_t copy, std::uint64_t element) {
      const std::lock_guard lock(mutex_);
      std::uint64_t& first = differences_.try_emplace({root, copy}, element).first->second;
      first = std::min(first, element);
    });
  }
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
  const Few<std::size_t> roots = checkpoint_.roots_of(tensor);
  const auto culprit = std::ranges::find_if(
      roots, [&](std::size_t root) { return contains(checkpoint_.tensors[root].storages(), failure.error.storage()); });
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
    for (const Storage* storage : checkpoint_.tensors[root].storages()) {
      StorageScan* scan = storages_.at(storage);
      if (scan != nullptr && scan->finish_view(space.scratch) && read_ahead_) read_ahead_->finish(storage);
    }
  }
}

void Reading::throw_if_damaged(std::size_t tensor) const {
  for (const std::size_t root : checkpoint_.roots_of(tensor)) {
    for (const Storage* storage : checkpoint_.tensors[root].storages()) {
      const StorageScan* scan = storages_.at(storage);
      if (scan == nullptr) continue;
      const ChecksumResult& result = scan->result();
      if (result.failure) throw *result.failure;
      if (result.verdict == ChecksumResult::Verdict::mismatch)
        throw damaged("its bytes do not match the checksum that was saved with them. Restore it from a good copy.");
    }
    if (const auto first = differences_.lower_bound({root, 0});
        first != differences_.end() && first->first.first == root)
      throw damaged("its copies in the ranks' files differ. `lens analyze` says which.");
  }
}

Outcome Reading::conclude() {
  read_ahead_.reset();
  Outcome outcome;

  for (std::size_t i = 0; i < is_read_.size(); ++i) {
    if (is_read_[i]) outcome.tensors.push_back(i);
  }
  for (const StorageScan& scan : storages_.all()) outcome.add_checksum(scan);
  std::ranges::sort(outcome.checksums, {}, &Outcome::Checksum::storage);
  for (const auto& [tensor, failure] : failures_) {
    const Storage* blamed = failure.error.storage();
    outcome.failures.push_back({tensor, failure.slab, blamed != nullptr ? blamed->position() : SIZE_MAX,
                                failure.error.status(), failure.error.what()});
  }
  for (const auto& [copy, element] : differences_) outcome.differences.push_back({copy.first, copy.second, element});
  return outcome;
}

}  // namespace lens::core
