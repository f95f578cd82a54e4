// Each tensor's hash and metrics, stored so that a checkpoint without checksums can be proven unchanged later.

#pragma once

#include <unordered_map>

#include "catalog/classify.hpp"
#include "model/report.hpp"
#include "verify/manifest_file.hpp"

namespace lens::core {

// Of the report's one checkpoint. The bytes depend on its tensors alone, not on its format or sharding.
void write_manifest(const Report& report, Output& out);

class Manifest {
 public:
  Manifest(std::string path, const std::vector<Metric>& metrics);

  // Adds a finding for changed, for lost and for added tensors, among those that the selection covers.
  void verify(Checkpoint& checkpoint, const Selection& selection) const;

  // Whether it too lists, without a hash, each tensor that this run did not select.
  [[nodiscard]] bool leaves_out_the_unselected(const Checkpoint& checkpoint) const;

 private:
  using Entry = ManifestFile::Entry;

  [[nodiscard]] const Entry* find(const std::string& name) const;
  [[nodiscard]] std::string change_of(const Tensor& tensor, const Entry& entry) const;
  void report_changed(Checkpoint& checkpoint) const;
  void report_lost(Checkpoint& checkpoint, const Selection& selection) const;
  void report_added(Checkpoint& checkpoint) const;

  std::string path_;
  const std::vector<Metric>& metrics_;
  ManifestFile content_;
  std::unordered_map<std::string, std::size_t> position_by_name_;
};

}  // namespace lens::core
