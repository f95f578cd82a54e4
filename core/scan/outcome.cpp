#include "scan/outcome.hpp"

#include <set>
#include <unordered_map>

#include "catalog/validate.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

using Verdict = ChecksumResult::Verdict;

// Damage that spans several records breaks the headers between them. That is one cause, and so one finding.
void merge_neighbours(std::vector<Finding>& findings, std::size_t first) {
  constexpr std::uint64_t largest_gap_bytes = 4096;
  std::vector<Finding> found(std::make_move_iterator(findings.begin() + first),
                             std::make_move_iterator(findings.end()));
  std::ranges::stable_sort(found, {}, [](const Finding& finding) { return std::tie(finding.file, finding.offset); });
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

using Complaints = std::unordered_map<const Storage*, const Outcome::Checksum*>;

void report_checksums(Checkpoint& checkpoint, Tensor& tensor, const Complaints& complaints, FindingGroups& findings) {
  for (const Storage* storage : complaints.empty() ? Few<Storage*>() : tensor.storages()) {
    const auto found = complaints.find(storage);
    if (found == complaints.end()) continue;
    const Outcome::Checksum& checksum = *found->second;
    if (checksum.status != LENS_OK) {
      record_unreadable(checkpoint, tensor, Error(checksum.status, checksum.message), storage, findings);
    } else {
      findings.add({.rule = rule_id::checksum_mismatch,
                    .message = checksum.message,
                    .tensors = {tensor.name},
                    .file = checksum.file,
                    .offset = checksum.offset,
                    .length = checksum.length,
                    .key = checksum.key});
    }
  }
}

// Where a checksum has failed, that is the cause.
void report_differences(Checkpoint& checkpoint, const Outcome& outcome, const Complaints& complaints) {
  std::map<std::string_view, std::map<std::size_t, std::set<std::string>>> rivals;  // by file and tensor
  for (const auto& [index, copy, element] : outcome.differences) {
    const Tensor& tensor = checkpoint.tensors.at(index);
    const auto is_damaged = [&](const Storage* storage) { return complaints.contains(storage); };
    if (tensor.state != TensorState::read || std::ranges::any_of(tensor.storages(), is_damaged)) continue;
    rivals[locate_element(tensor, element).file][index].emplace(
        locate_element(tensor.stored_in(tensor.copies->at(copy)), element).file);
  }
  for (const auto& [file, by_tensor] : rivals) {
    Finding finding{.rule = rule_id::state_mismatch, .message = "", .file = std::string(file), .key = "copies"};
    std::set<std::string> others;
    bool is_outvoted = false;
    for (const auto& [index, files] : by_tensor) {
      finding.tensors.push_back(checkpoint.tensors[index].name);
      others.insert(files.begin(), files.end());
      is_outvoted = is_outvoted || 2 * files.size() <= checkpoint.tensors[index].copies->size();
    }
    if (is_outvoted) finding.file = *others.begin();
    const auto short_name = [&](std::string_view name) {
      if (name.starts_with(checkpoint.target)) name.remove_prefix(checkpoint.target.size());
      return std::string(name.substr(name.starts_with('/') ? 1 : 0));
    };
    finding.message = fmt::format("copies that must be equal differ between {} and {}", short_name(file),
                                  joined_up_to(texts_of(others, short_name), 4));
    checkpoint.findings.push_back(std::move(finding));
  }
}

}  // namespace

void Outcome::add(Outcome more) {
  if (checksums.empty()) checksums.swap(more.checksums);
  std::ranges::move(more.tensors, std::back_inserter(tensors));
  std::ranges::move(more.failures, std::back_inserter(failures));
  std::ranges::move(more.checksums, std::back_inserter(checksums));
  std::ranges::move(more.differences, std::back_inserter(differences));
}

void Outcome::add_checksum(const StorageScan& scan) {
  const ChecksumResult& result = scan.result();
  if (!result.failure && result.verdict == Verdict::none) return;
  const std::size_t position = scan.storage().position();
  if (result.failure) {
    checksums.push_back({.storage = position, .status = result.failure->status(), .message = result.failure->what()});
  } else if (result.verdict == Verdict::proven) {
    checksums.push_back({position, result.verdict, scan.storage().exact().length});
  } else if (result.verdict == Verdict::mismatch) {
    const Extent& extent = scan.storage().exact();
    const NamedRange range = extent.in_named_file();
    checksums.push_back(
        {.storage = position,
         .verdict = result.verdict,
         .message =
             fmt::format("these {} are not what was saved: their {} is {:08x}, and the file recorded {:08x}",
                         byte_size(extent.length), extent.checksum_kind == LENS_CHECKSUM_CRC32 ? "CRC-32" : "CRC-32C",
                         result.computed, result.stored),
         .file = std::string(extent.source->name()),
         .offset = range.offset,
         .length = range.length,
         .key = fmt::format("crc:{:08x}", result.computed)});
  }
}

void record_outcome(Checkpoint& checkpoint, const Outcome& outcome, unsigned workers) {
  const auto storage_at = [&](std::size_t position) {
    return position == SIZE_MAX ? nullptr : checkpoint.open->storages.at(position).get();
  };
  std::vector<bool> was_read(checkpoint.tensors.size());
  for (const std::size_t tensor : outcome.tensors) was_read.at(tensor) = true;
  std::map<std::size_t, const Outcome::Failure*> failures;
  for (const Outcome::Failure& failure : outcome.failures) {
    const Outcome::Failure*& kept = failures[failure.tensor];
    if (kept == nullptr || failure.slab < kept->slab) kept = &failure;
  }
  Complaints complaints;
  std::vector<const Storage*> proven;
  for (const Outcome::Checksum& checksum : outcome.checksums) {
    if (checksum.verdict == Verdict::proven) proven.push_back(storage_at(checksum.storage));
    checkpoint.bytes_checksummed += checksum.covered_bytes;
    if (checksum.verdict != Verdict::proven) complaints.emplace(storage_at(checksum.storage), &checksum);
    if (checksum.verdict != Verdict::none) storage_at(checksum.storage)->forget_checksum();
  }

  std::ranges::sort(proven);
  const auto is_proven = [&](const Piece& piece) { return std::ranges::binary_search(proven, piece.storage); };

  const auto is_recorded = [&](std::size_t i) {
    return was_read[checkpoint.untied(i)] && (!checkpoint.tensors[i].is_alias() || checkpoint.tensors[i].selected);
  };
  parallel_for_tensors(checkpoint.tensors.size(), workers, [&](std::size_t i) {
    Tensor& tensor = checkpoint.tensors[i];
    if (!is_recorded(i) || failures.contains(checkpoint.untied(i))) return;
    tensor.state = TensorState::read;
    tensor.is_proven |= std::ranges::any_of(tensor.pieces, is_proven);
  });
  const std::size_t earlier_findings = checkpoint.findings.size();
  FindingGroups findings(checkpoint.findings);
  const bool is_sound = failures.empty() && complaints.empty();
  for (std::size_t i = 0; !is_sound && i < checkpoint.tensors.size(); ++i) {
    if (!is_recorded(i)) continue;
    if (const auto found = failures.find(checkpoint.untied(i)); found != failures.end()) {
      const Outcome::Failure& failure = *found->second;
      record_unreadable(checkpoint, checkpoint.tensors[i], Error(failure.status, failure.message),
                        storage_at(failure.storage), findings);
    } else {
      report_checksums(checkpoint, checkpoint.tensors[i], complaints, findings);
    }
  }
  for (Tensor& weight : checkpoint.derived) {
    if (weight.metrics.empty()) continue;
    const auto is_read = [&](std::size_t part) { return checkpoint.at(part).state == TensorState::read; };
    weight.state = std::ranges::all_of(weight.derivation->inputs, is_read) ? TensorState::read : TensorState::stored;
  }
  merge_neighbours(checkpoint.findings, earlier_findings);
  report_differences(checkpoint, outcome, complaints);
  // A second pass would repeat the work and the finding. Not by `outcome.tensors`, where two ranks may list one tensor.
  parallel_for_tensors(checkpoint.tensors.size(), workers, [&](std::size_t i) {
    if (was_read[i]) checkpoint.tensors[i].copies = {};
  });
}

}  // namespace lens::core
