#pragma once

#include "engine/proof.hpp"
#include "scan/scan.hpp"
#include "scan/whole_reader.hpp"

namespace lens::core {

// The host's side of `lens_input`.
class Input {
 public:
  Input(Checkpoint checkpoint, Run& run);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  static Input& from(const lens_input* abi);
  [[nodiscard]] const lens_input* abi() const { return &abi_; }

  // Throws once it is concluded.
  Checkpoint& open_checkpoint();
  const Tensor& tensor(std::uint64_t index);
  void select(std::size_t index, bool selected);
  // Its values are needed, so the run is incomplete if they cannot be decoded.
  void require(std::size_t index);
  // For a pass that is about to start. Analysis happens at most once, however often it is asked for.
  ScanSide begin_pass(bool analyze);

  // These say what the config's `require` is about: not a checkpoint that only serves as the base of comparisons.
  void use_as_base() { is_base_ = true; }
  void use_as_subject() { is_subject_ = true; }
  void add_other_name(std::string_view name);

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  void add_verdict(Finding finding) { verdicts_.findings.push_back(std::move(finding)); }
  // Takes the findings and the rule coverage of a judged comparison.
  void add_verdicts(Checkpoint& pairs);
  [[nodiscard]] bool is_dropped() const { return role_ == LENS_INPUT_DROPPED; }
  void conclude();
  // Concluded, with the verdicts of its comparisons.
  Checkpoint release();

 private:
  std::uint64_t add_view(const lens_view& view);
  void analyze();
  Proof* proof();
  void take_in_verdicts();
  void settle(lens_verdict& out);
  std::string seal();
  void analyze_headers();
  const lens_tensors* whole_tensors();
  void write_losses(const lens_sink* reasons);
  bool describe_finding(std::size_t index, lens_str& rule, lens_str& message, lens_str& file, int& fails) const;
  void refuse_placeholders();
  [[nodiscard]] std::size_t error_count() const;
  [[nodiscard]] bool is_fully_checked() const;

  struct Released {
    std::size_t errors;
    bool is_fully_checked;
  };

  Checkpoint checkpoint_;
  Checkpoint verdicts_;
  Run& run_;
  // The command may still ask for these while it writes its part of the report, which has the checkpoint by then.
  std::string name_;
  std::string format_;
  std::vector<MetadataEntry> metadata_;
  std::optional<Released> released_;
  std::deque<lens_tensor_info> infos_;
  std::vector<std::string> needed_placeholders_;
  std::vector<std::string> other_names_;
  std::optional<Proof> proof_;
  std::optional<WholeReader> whole_reader_;
  std::string summary_;  // these two are for `lens_verdict`
  std::string findings_json_;
  bool is_settled_ = false;
  bool is_read_ = false;
  bool is_base_ = false;
  bool is_subject_ = false;
  bool is_analyzed_ = false;
  bool has_scanned_headers_ = false;
  std::uint32_t role_ = LENS_INPUT_JUDGED;
  lens_input abi_;
};

}  // namespace lens::core
