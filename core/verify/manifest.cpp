#include "verify/manifest.hpp"

#include <cmath>
#include <set>

#include "catalog/open_files.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::string_view method_of(std::string_view hash) { return hash.substr(0, hash.find(':')); }

}  // namespace

void write_manifest(const Report& report, Output& out) {
  const Checkpoint& checkpoint = report.checkpoints.front();
  std::vector<const Tensor*> sorted;
  for (const Tensor& tensor : checkpoint.tensors) sorted.push_back(&tensor);
  std::ranges::stable_sort(sorted, {}, &Tensor::name);
  ManifestFile content;
  for (const Tensor* tensor : sorted)
    content.entries.emplace_back(ManifestFile::entry_of(*tensor, checkpoint.tensors)).metrics =
        tensor->metrics.values();
  content.write(out, report.tensor_metrics);
}

Manifest::Manifest(std::string path, const std::vector<Metric>& metrics) : path_(std::move(path)), metrics_(metrics) {
  try {
    content_ = ManifestFile::read(reader_of(path_), metrics_);
  } catch (const Error& error) {
    if (error.status() == LENS_UNSUPPORTED) throw usage_error(path_ + ' ' + error.what());
    if (error.status() != LENS_DAMAGED) throw;
    throw usage_error(
        fmt::format("{} is not a manifest, or is damaged: {}. Write it again with --save-manifest from a good "
                    "copy of the checkpoint.",
                    path_, error.what()));
  }
  for (std::size_t i = 0; i < content_.entries.size(); ++i) position_by_name_.emplace(content_.entries[i].name, i);
}

const Manifest::Entry* Manifest::find(const std::string& name) const {
  const auto found = position_by_name_.find(ManifestFile::stored_name(name));
  return found == position_by_name_.end() ? nullptr : &content_.entries[found->second];
}

// The metric that moved most says whether a bit flipped or the whole tensor is another.
std::string Manifest::change_of(const Tensor& tensor, const Entry& entry) const {
  if (tensor.state == TensorState::placeholder) return "is now a placeholder without data";
  if (tensor.dtype_name != entry.dtype || tensor.shape != entry.shape) {
    return fmt::format("was {} {} and is now {} {}", entry.dtype, bracketed(entry.shape), tensor.dtype_name,
                       bracketed(tensor.shape));
  }
  double largest_change = 1e-3;
  std::string change = "has nearly the same statistics as before, so little in it has changed, or only the order";
  for (std::size_t i = 0; i < tensor.metrics.size(); ++i) {
    const double before = entry.metrics[i];
    const double now = tensor.metrics[i];
    const double relative = std::abs(now - before) / std::max(std::abs(now), std::abs(before));
    if (metrics_[i].has(LENS_METRIC_INDEX) || !(relative > largest_change)) continue;
    largest_change = relative;
    change =
        fmt::format("had a {} of {}, which is now {}", metrics_[i].name, rounded_number(before), rounded_number(now));
  }
  return change;
}

void Manifest::report_changed(Checkpoint& checkpoint) const {
  std::set<std::string> proven_by_format;
  for (const Finding& finding : checkpoint.findings) {
    if (finding.rule == rule_id::checksum_mismatch)
      proven_by_format.insert(finding.tensors.begin(), finding.tensors.end());
  }
  Finding changed{.rule = rule_id::checksum_mismatch,
                  .message = "",
                  .advice = "Restore the checkpoint from a good copy. If it was meant to change, save a new manifest.",
                  .key = "manifest"};
  std::vector<std::string> unverified;
  for (Tensor& tensor : checkpoint.tensors) {
    const Entry* entry = find(tensor.name);
    if (entry == nullptr || proven_by_format.contains(tensor.name)) continue;
    const bool has_lost_its_data = tensor.selected && tensor.state == TensorState::placeholder && !entry->hash.empty();
    if (tensor.state != TensorState::read && !has_lost_its_data) continue;
    const bool has_same_form = !has_lost_its_data && tensor.dtype_name == entry->dtype && tensor.shape == entry->shape;
    if (has_same_form && (entry->hash.empty() || method_of(entry->hash) != method_of(*tensor.hash))) {
      unverified.push_back(tensor.name);
    } else if (has_same_form && *tensor.hash == entry->hash) {
      checkpoint.prove(tensor);
    } else {
      if (changed.tensors.empty()) {
        changed.message = fmt::format("not what {} recorded: {} {}", path_, tensor.name, change_of(tensor, *entry));
        changed.file = locate_element(tensor, 0).file;
      }
      if (changed.file != locate_element(tensor, 0).file) changed.file.clear();
      changed.tensors.push_back(tensor.name);
      // Any other content is another change.
      changed.sizes_by_tensor[tensor.name] = {
          {fmt::format("{} {} {}", tensor.dtype_name, bracketed(tensor.shape), *tensor.hash), 1}};
    }
  }

  if (!changed.tensors.empty()) checkpoint.findings.push_back(std::move(changed));
  if (unverified.empty()) return;
  checkpoint.add_failure(
      unsupported(fmt::format("{} has no hash that this run can check for {}, such as {}. Select the same "
                              "tensors as when it was saved.",
                              path_, counted(unverified.size(), "tensor"), unverified.front())));
}

// Writers differ in whether they store both names of a tied tensor, or which one, and that loses nothing.
void Manifest::report_lost(Checkpoint& checkpoint, const Selection& selection) const {
  const auto root_of = [](const Entry& entry) { return entry.alias_of.empty() ? entry.name : entry.alias_of; };
  std::set<std::string> present;
  std::set<std::string> verified;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (const Entry* entry = find(tensor.name); entry != nullptr && tensor.selected) verified.insert(root_of(*entry));
    present.insert(ManifestFile::stored_name(tensor.name));
  }
  Finding lost{.rule = rule_id::missing_tensor,
               .message = fmt::format("recorded in {}, but not in the checkpoint", path_),
               .advice = "Check that this is the same checkpoint, under the same names, and that it was copied whole.",
               .key = "manifest"};
  for (const Entry& entry : content_.entries) {
    if (selection.covers(entry.name, entry.bucket) && !present.contains(entry.name) &&
        !verified.contains(root_of(entry)))
      lost.tensors.push_back(entry.name);
  }
  if (!lost.tensors.empty()) checkpoint.findings.push_back(std::move(lost));
}

void Manifest::report_added(Checkpoint& checkpoint) const {
  std::set<std::size_t> recorded;
  std::set<const FileSource*> recorded_files;
  for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
    if (find(checkpoint.tensors[i].name) == nullptr) continue;
    recorded.insert(checkpoint.untied(i));
    recorded_files.insert(file_holding(checkpoint.tensors[i]));
  }
  Finding added{.rule = rule_id::unexpected_tensor,
                .message = fmt::format("in the checkpoint, but not recorded in {}", path_),
                .key = "manifest"};
  for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
    const Tensor& tensor = checkpoint.tensors[i];
    if (!tensor.selected || recorded.contains(checkpoint.untied(i))) continue;
    const FileSource* file = file_holding(tensor);
    if (content_.is_whole || recorded.empty() || (file != nullptr && recorded_files.contains(file))) {
      added.tensors.push_back(tensor.name);
    } else if (file != nullptr && !tensor.is_side) {
      checkpoint.add_failure(
          unsupported(fmt::format("{} records nothing of {}, and was saved before lens read every part of a folder. "
                                  "Save it again from a good copy.",
                                  path_, file->name())));
    }
  }
  if (!added.tensors.empty()) checkpoint.findings.push_back(std::move(added));
}

bool Manifest::leaves_out_the_unselected(const Checkpoint& checkpoint) const {
  return std::ranges::all_of(checkpoint.tensors, [&](const Tensor& tensor) {
    const Entry* entry = find(tensor.name);
    return tensor.selected || (entry != nullptr && (entry->hash.empty() || entry->hash == *tensor.hash));
  });
}

void Manifest::verify(Checkpoint& checkpoint, const Selection& selection) const {
  // A file that yields nothing already has its finding.
  if (checkpoint.tensors.empty()) return;
  report_changed(checkpoint);
  report_lost(checkpoint, selection);
  report_added(checkpoint);
}

}  // namespace lens::core
