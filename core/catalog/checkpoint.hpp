// One checkpoint, from its catalog to its verdict.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_set>

#include "catalog/finding.hpp"
#include "catalog/inventory.hpp"
#include "catalog/tensor.hpp"
#include "io/target.hpp"

namespace lens::core {

// A format's own state, which its callbacks use.
using FormatReader = std::unique_ptr<void, void (*)(void*)>;

// Everything that reading needs. Members are closed in the reverse of this order.
struct OpenFiles {
  OpenFiles(const Transport& transport, FileTypes file_types) : targets(transport, file_types) {}

  Targets targets;
  std::vector<FormatReader> readers;
  std::vector<std::unique_ptr<Storage>> storages;
};

struct Fact {
  std::string key;
  std::string json;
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
};

struct Checkpoint {
  std::string target;  // safe to print
  std::string format;
  std::map<std::string, std::uint64_t> file_sizes;
  std::vector<Tensor> tensors;
  std::deque<Tensor> derived;  // quantized weights and then views, numbered after the stored tensors
  std::vector<Fact> facts;
  Inventory inventory;
  std::vector<LeftOut> left_out;
  std::vector<Finding> findings;
  std::vector<Error> failures;  // why something could not be checked
  bool is_side = false;         // a file that is whole without a model
  bool keeps_histograms = false;

  std::uint64_t bytes_checksummed = 0;
  std::vector<std::string> proven_files;  // by their SHA-256
  Summary global;
  std::map<std::string, Summary, std::less<>> buckets;
  std::map<std::string, Summary, std::less<>> components;
  std::vector<RuleCoverage> rule_coverage;
  std::size_t findings_ignored = 0;

  std::unique_ptr<OpenFiles> open;
  std::unordered_set<std::string> texts;

  [[nodiscard]] Tensor& at(std::size_t index) {
    return index < tensors.size() ? tensors[index] : derived.at(index - tensors.size());
  }
  [[nodiscard]] const Tensor& at(std::size_t index) const { return const_cast<Checkpoint*>(this)->at(index); }
  [[nodiscard]] std::size_t untied(std::size_t index) const {
    return at(index).is_alias() ? at(index).alias_of : index;
  }
  // The stored tensors that reading this one reads.
  [[nodiscard]] std::vector<std::size_t> roots_of(std::size_t index) const;
  [[nodiscard]] bool is_readable(std::size_t index) const;

  std::string_view intern(std::string_view text) { return *texts.emplace(text).first; }
  void add_failure(const Error& error);

  // Keeps what a report needs.
  void close();

  [[nodiscard]] std::uint64_t size_bytes() const;
  // Of a quantized weight, those of all its parts.
  [[nodiscard]] std::uint64_t stored_bytes(std::size_t index) const;
  // Without optimizer state and side files, tied tensors once, and quantized weights by their true shapes.
  [[nodiscard]] std::uint64_t parameter_count() const;
};

lens_tensor_info info_of(const Tensor& tensor, std::size_t index);
void describe_member(const Checkpoint& checkpoint, const lens_tensor_info& info, lens_member& out);
bool describe_fact(const std::vector<Fact>& facts, std::size_t index, lens_str& key, lens_str& json);

// The C view of a checkpoint's tensors, as they are now.
class TensorInfos {
 public:
  explicit TensorInfos(const std::vector<Tensor>& tensors);
  TensorInfos(const Checkpoint& checkpoint, const std::vector<std::size_t>& indexes);

  [[nodiscard]] const std::vector<const lens_tensor_info*>& pointers() const { return pointers_; }

 private:
  std::vector<lens_tensor_info> infos_;
  std::vector<const lens_tensor_info*> pointers_;
};

// Where an element is stored. The file is empty if there is none, and the offset unknown in compressed data.
struct Place {
  std::string_view file = {};
  std::uint64_t offset = unknown;
};

Place locate_element(const Tensor& tensor, std::uint64_t element);

}  // namespace lens::core
