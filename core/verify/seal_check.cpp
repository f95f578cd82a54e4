// Holds a checkpoint against a seal. In a file whose size and headers are unchanged, tensors are known by their places,
// so a seal also proves a part that is opened alone, or with more around it. In any other file they go by name.
#include <set>
#include <unordered_map>

#include "support/text.hpp"
#include "verify/seal.hpp"
#include "verify/seen_bytes.hpp"

namespace lens::core {
namespace {

class SealCheck {
 public:
  SealCheck(const Seal& seal, Checkpoint& checkpoint)
      : seal_(seal), checkpoint_(checkpoint), apart_(checkpoint.open->targets.transport()) {
    for (const Entry& entry : seal.content.entries) {
      by_name_.emplace(entry.name, &entry);
      if (entry.start) by_start_.emplace(*entry.start, &entry);
    }
    for (const Finding& finding : checkpoint.findings) {
      if (finding.rule == rule_id::checksum_mismatch)
        known_damage_.insert(finding.tensors.begin(), finding.tensors.end());
    }
  }

  SealMatch run(const Selection& selection, bool has_read_weights) {
    const std::size_t earlier_findings = checkpoint_.findings.size();
    check_files(has_read_weights && checkpoint_.open->targets.transport().is_local());
    if (seal_.scope == Seal::Scope::whole_folder && positions_.empty()) return SealMatch::lacking;
    checkpoint_.seals.push_back(seal_.name);
    for (std::size_t i = 0; i < checkpoint_.tensors.size(); ++i) check_tensor(i);
    if (seal_.scope == Seal::Scope::same) report_lost(selection);
    report_files();
    for (auto& [file, finding] : changed_) checkpoint_.findings.push_back(std::move(finding));
    if (!added_.tensors.empty()) checkpoint_.findings.push_back(std::move(added_));
    const bool is_broken = checkpoint_.findings.size() > earlier_findings ||
                           std::ranges::any_of(files_, [](const File& file) { return !file.change.empty(); });
    return is_broken ? SealMatch::broken : is_lacking_ ? SealMatch::lacking : SealMatch::whole;
  }

 private:
  using Entry = ManifestFile::Entry;

  struct File {
    std::string name;
    std::string change = {};  // empty if its size and all outside its tensors are the same
    std::string key = {};
    bool is_gone = false;
    bool is_explained = false;  // by a finding about its tensors, or by their being elsewhere
  };

  [[nodiscard]] Finding finding(const char* rule, std::string message, std::string file = {}) const {
    return {
        .rule = rule,
        .message = std::move(message),
        .file = std::move(file),
        .advice = fmt::format("Restore the checkpoint from a good copy. If the change was meant, delete {} and seal "
                              "again with `lens analyze --seal`.",
                              seal_.name),
        .key = "seal"};
  }

  void check_files(bool with_gaps) {
    const Targets& targets = checkpoint_.open->targets;
    std::map<std::string, FileSource*, std::less<>> open;
    for (FileSource* file : targets.open_files()) open.emplace(file->name(), file);
    for (const ManifestFile::File& record : seal_.content.files) {
      const std::string address = record.path.empty() ? "" : targets.root().address_of(seal_.folder + record.path);
      File& file = files_.emplace_back(File{address.empty() ? seal_.subject : targets.transport().display(address)});
      const auto found = open.find(file.name);
      if (found != open.end()) positions_[found->second] = files_.size() - 1;
      if (found == open.end() && seal_.scope == Seal::Scope::whole_folder) continue;
      // It may have become an alternative.
      FileSource* source = found != open.end() ? found->second : open_apart(address);
      file.is_gone = source == nullptr;
      if (source == nullptr) {
        file.change = "is gone";
      } else if (source->size() != record.size) {
        file.change =
            fmt::format("had {} bytes, and now has {}", with_commas(record.size), with_commas(source->size()));
        file.key = std::to_string(source->size());
      } else if (differs(*source, record.headers, file.key) || (with_gaps && differs(*source, record.gaps, file.key))) {
        const bool is_all = record.headers.ranges == ManifestFile::Ranges{{0, record.size}};
        file.change = is_all ? "has other content of the same size" : "has changed outside its tensors";
      }
    }
    is_lacking_ = positions_.size() < open.size();
  }

  static bool differs(FileSource& source, const ManifestFile::Bytes& recorded, std::string& checksum) {
    checksum = checksum_of(source, recorded.ranges);
    return checksum != recorded.checksum;
  }

  FileSource* open_apart(const std::string& address) {
    try {
      return address.empty() ? nullptr : &apart_.open(address);
    } catch (const Error& error) {
      if (error.status() != LENS_NOT_FOUND) throw;
      return nullptr;
    }
  }

  // Those that it may have been when it was sealed.
  std::vector<const Entry*> entries_for(const Tensor& tensor, const std::optional<ManifestFile::Start>& start) const {
    std::vector<const Entry*> entries;
    if (start && files_[start->file].change.empty()) {
      for (auto [same, end] = by_start_.equal_range(*start); same != end; ++same) {
        const Entry* entry = same->second;
        if (entry->dtype == tensor.dtype_name && entry->shape == tensor.shape) entries.push_back(entry);
      }
    } else if (start || seal_.scope == Seal::Scope::same) {
      const std::size_t prefix_bytes = seal_.scope == Seal::Scope::part ? tensor.prefix_bytes : 0;
      const auto found = by_name_.find(ManifestFile::stored_name(tensor.name.substr(prefix_bytes)));
      if (found != by_name_.end()) entries.push_back(found->second);
    }
    return entries;
  }

  void check_tensor(std::size_t index) {
    Tensor& tensor = checkpoint_.tensors[index];
    if (!tensor.selected || !tensor.is_readable()) return;
    const std::string& hash = *checkpoint_.tensors[checkpoint_.untied(index)].hash;
    const std::optional<ManifestFile::Start> start = start_of(tensor, positions_);
    std::vector<const Entry*> entries = entries_for(tensor, start);
    const FileSource* source = file_holding(tensor);
    if (entries.empty() && !start && source != nullptr && seal_.scope == Seal::Scope::same && !tensor.is_side &&
        !tensor.is_alias())
      added_.tensors.push_back(tensor.name);
    std::erase_if(entries, [](const Entry* entry) { return entry->hash.empty(); });
    is_lacking_ |= entries.empty() && !hash.empty();
    if (entries.empty() || hash.empty()) return;
    if (contains(entries, hash, &Entry::hash)) return checkpoint_.prove(tensor);
    if (start) files_[start->file].is_explained = true;
    if (known_damage_.contains(tensor.name)) return;
    const std::string file(source != nullptr ? source->name() : "");
    const std::string message = fmt::format("changed since {} was written", seal_.name);
    Finding& changed = changed_.try_emplace(file, finding(rule_id::checksum_mismatch, message, file)).first->second;
    changed.tensors.push_back(tensor.name);
    // Any other content is another change.
    changed.sizes_by_tensor[tensor.name] = {{hash, 1}};
  }

  void report_lost(const Selection& selection) {
    std::set<std::string> present;
    for (const Tensor& tensor : checkpoint_.tensors) present.insert(ManifestFile::stored_name(tensor.name));
    // Writers differ in which name of a tied tensor they store.
    for (const Entry& entry : seal_.content.entries) {
      if (!entry.alias_of.empty() && present.contains(entry.name)) present.insert(entry.alias_of);
    }
    FindingGroups lost(checkpoint_.findings);
    for (const Entry& entry : seal_.content.entries) {
      File* file = entry.start ? &files_[entry.start->file] : nullptr;
      if (file != nullptr ? file->change.empty() : !files_.empty() || checkpoint_.tensors.empty()) continue;
      if (file != nullptr && file->is_gone) file->is_explained = true;
      if (present.contains(entry.name) || present.contains(entry.alias_of) ||
          !selection.covers(entry.name, entry.bucket) ||
          (file != nullptr && is_known_to_be_lost(checkpoint_, file->name)))
        continue;
      Finding one =
          finding(rule_id::missing_tensor, fmt::format("recorded in {}, but not in the checkpoint", seal_.name),
                  file != nullptr ? file->name : "");
      one.tensors = {entry.name};
      lost.add(std::move(one));
      if (file != nullptr) file->is_explained = true;
    }
  }

  void report_files() {
    for (const File& file : files_) {
      if (file.change.empty() || file.is_explained || is_known_to_be_lost(checkpoint_, file.name)) continue;
      Finding& changed = checkpoint_.findings.emplace_back(
          finding(file.is_gone ? rule_id::missing_shard : rule_id::checksum_mismatch,
                  fmt::format("the file is recorded in {}, and {}", seal_.name, file.change), file.name));
      changed.key += ':' + file.key;
    }
  }

  const Seal& seal_;
  Checkpoint& checkpoint_;
  Targets apart_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
  std::multimap<ManifestFile::Start, const Entry*> by_start_;
  std::set<std::string> known_damage_;
  std::vector<File> files_;                             // as in the seal
  std::map<const FileSource*, std::size_t> positions_;  // of those that the checkpoint has open
  std::map<std::string, Finding> changed_;              // by file
  Finding added_ = finding(rule_id::unexpected_tensor, fmt::format("in the checkpoint, but not in {}", seal_.name));
  bool is_lacking_ = false;
};

}  // namespace

SealMatch verify_seal(const Seal& seal, Checkpoint& checkpoint, const Selection& selection, bool has_read_weights) {
  try {
    return SealCheck(seal, checkpoint).run(selection, has_read_weights);
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    checkpoint.add_failure(unsupported(fmt::format("{} cannot be verified: {}. Delete it.", seal.name, error.what())));
    return SealMatch::broken;
  }
}

}  // namespace lens::core
