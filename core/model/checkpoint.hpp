// One checkpoint, from its catalog to its verdict.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <unordered_set>

#include "model/finding.hpp"
#include "model/inventory.hpp"
#include "model/tensor.hpp"

namespace lens::core {

struct OpenFiles;

struct MetadataEntry {
  std::string key;
  std::string json;
};

// See `lens_document`.
struct DocumentEntry {
  std::uint32_t flags;
  std::string name;
  std::string prefix;
  std::string file;
  std::string json;

  static DocumentEntry from(const lens_document* given);
};

// See `lens_checkpoint.add_coverage`.
struct DocumentCoverage {
  std::string file;
  bool is_checked;
  std::string what;
};

// What a whole-tensor analyzer did.
struct DetectorCoverage {
  std::string id;
  std::size_t matched = 0;
  std::size_t measured = 0;  // those that it gave a metric
  bool has_failed = false;
};

struct LeftOut {
  std::string path;
  std::string reason;
};

// Summary metrics of a group of tensors, by their position among all summary metrics. NaN where undefined.
using Summary = std::vector<double>;

struct RuleCoverage {
  std::string rule;
  std::size_t evaluated = 0;
  std::size_t not_evaluated = 0;
  bool is_added = false;     // by the user's config
  bool is_users = false;     // the user wrote its `when` or its `match`
  std::string lacking = {};  // names the metadata for lack of which it judged nothing
};

struct Coverage {
  std::size_t read = 0;
  std::size_t unselected = 0;
  std::size_t lost = 0;
  std::size_t unchecked = 0;  // undecodable, or reading failed
  std::size_t placeholders = 0;
  std::size_t tied = 0;
  std::uint64_t bytes_read = 0;
};

struct Checkpoint {
  std::string target;  // safe to print
  std::string format;
  std::map<std::string, std::uint64_t> file_sizes;
  std::vector<Tensor> tensors;
  std::deque<Tensor> derived;  // quantized weights and then views, numbered after the stored tensors
  MetricTable metrics;         // by the tensors' numbers
  std::vector<MetadataEntry> metadata;
  std::deque<DocumentEntry> documents;  // until it is closed. Adding one moves no other
  Checkpoint* base = nullptr;           // that --base names, until it is closed
  Inventory inventory;
  std::vector<LeftOut> left_out;
  std::vector<Finding> findings;
  std::vector<Error> failures;  // why something could not be checked
  bool is_side = false;         // a file that is whole without a model
  bool is_set_aside = false;    // see LENS_INPUT_SET_ASIDE
  bool is_unopened = false;     // it was found, and has only a failure to show
  bool keeps_histograms = false;
  bool keeps_hashes = true;

  std::uint64_t bytes_checksummed = 0;
  std::vector<std::string> proven_files;  // by their SHA-256
  std::vector<std::string> seals;         // that were verified
  std::string written_seal;
  Summary global;
  std::map<std::string, Summary, std::less<>> buckets;
  std::map<std::string, Summary, std::less<>> components;
  std::vector<RuleCoverage> rule_coverage;
  std::vector<DocumentCoverage> document_coverage;
  std::vector<DetectorCoverage> detector_coverage;
  std::size_t findings_ignored = 0;

  std::unique_ptr<OpenFiles, std::function<void(OpenFiles*)>> open;  // null once it is closed
  std::shared_ptr<void> remains;  // The storages, if they are to outlive `close`. Then so do the pieces, unreadable.
  Labels labels;
  std::optional<Coverage> final_coverage;  // once it is closed

  [[nodiscard]] Tensor& at(std::size_t index) {
    return index < tensors.size() ? tensors[index] : derived.at(index - tensors.size());
  }
  [[nodiscard]] const Tensor& at(std::size_t index) const { return const_cast<Checkpoint*>(this)->at(index); }
  [[nodiscard]] std::size_t untied(std::size_t index) const {
    return at(index).is_alias() ? at(index).alias_of : index;
  }
  // The stored tensors and the quantized weights, which come before any view.
  [[nodiscard]] std::size_t member_count() const;
  // The stored tensors that reading this one reads.
  [[nodiscard]] Few<std::size_t> roots_of(std::size_t index) const;
  [[nodiscard]] bool is_readable(std::size_t index) const;

  Label intern(std::string_view text) { return labels.intern(text); }
  // As `MetricTable::add_row`, and shows the row in the tensor.
  void add_metrics(std::size_t index, std::span<const double> values = {}) {
    at(index).metrics = metrics.add_row(index, values);
  }
  void add_failure(const Error& error);
  // Counts its bytes in `bytes_checksummed`, once.
  void prove(Tensor& tensor);

  // Keeps what a report needs.
  void close();

  [[nodiscard]] Coverage coverage() const;
  [[nodiscard]] std::uint64_t size_bytes() const;
  // Of a quantized weight, those of all its parts.
  [[nodiscard]] std::uint64_t stored_bytes(std::size_t index) const;
  // Without optimizer state and side files, tied tensors once, and quantized weights by their true shapes.
  [[nodiscard]] std::uint64_t parameter_count() const;
};

}  // namespace lens::core
