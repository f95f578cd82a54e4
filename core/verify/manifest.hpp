// Each tensor's hash and metrics, stored so that a checkpoint without checksums can be proven unchanged later.
// docs/manifests.md defines the file.
#pragma once

#include <unordered_map>

#include "catalog/classify.hpp"
#include "model/report.hpp"
#include "support/output.hpp"

namespace lens::core {

bool is_manifest(const std::string& path);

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
  struct Entry {
    std::string name;
    std::string dtype;
    Shape shape;
    std::string hash;  // empty if the tensor was not read
    std::string alias_of;
    std::string bucket;
    std::vector<double> metrics;
  };

  void add_entry(std::string_view line);
  [[nodiscard]] const Entry* find(const std::string& name) const;
  [[nodiscard]] std::string change_of(const Tensor& tensor, const Entry& entry) const;
  void report_changed(Checkpoint& checkpoint) const;
  void report_lost(Checkpoint& checkpoint, const Selection& selection) const;
  void report_added(Checkpoint& checkpoint) const;

  std::string path_;
  bool is_whole_ = false;  // otherwise it may lack side files, further parts and pickled lists
  const std::vector<Metric>& metrics_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> position_by_name_;
};

}  // namespace lens::core
