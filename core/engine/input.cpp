#include "engine/input.hpp"

#include "engine/gates.hpp"
#include "model/geometry.hpp"
#include "model/report.hpp"
#include "plugins/tensor_infos.hpp"
#include "report/terminal.hpp"
#include "report/writers.hpp"
#include "scan/summarize.hpp"

namespace lens::core {

Input::Input(Checkpoint checkpoint, Run& run)
    : checkpoint_(std::move(checkpoint)),
      run_(run),
      name_(checkpoint_.target),
      format_(checkpoint_.format),
      metadata_(checkpoint_.metadata) {
  while (infos_.size() < checkpoint_.tensors.size() + checkpoint_.derived.size()) {
    infos_.push_back(info_of(checkpoint_.at(infos_.size()), infos_.size()));
  }
  abi_ = {sizeof abi_,
          this,
          to_c(name_),
          to_c(format_),
          checkpoint_.size_bytes(),
          infos_.size(),
          [](const lens_input* self, size_t index, lens_member* out) {
            if (index < from(self).infos_.size())
              describe_member(from(self).checkpoint_, from(self).infos_[index], *out);
          },
          [](const lens_input* self, size_t index, lens_str* key, lens_str* json) -> int {
            return describe_metadata(from(self).metadata_, index, *key, *json);
          },
          [](const lens_input* self, size_t index, int selected) { from(self).select(index, selected != 0); },
          [](const lens_input* self, const lens_view* view, uint64_t* index, const lens_sink* error) {
            return guard(error, [&] { *index = from(self).add_view(widened(view)); });
          },
          [](const lens_input* self, const lens_sink* error) { return guard(error, [&] { from(self).analyze(); }); },
          [](const lens_input* self, const lens_sink* error) { return guard(error, [&] { from(self).conclude(); }); },
          [](const lens_input* self) { return from(self).error_count(); },
          [](const lens_input* self) -> int { return from(self).is_fully_checked(); },
          [](const lens_input* self, size_t index, lens_document* out) {
            describe_document(from(self).checkpoint_, index, *out);
          },
          [](const lens_input* self, const lens_sink* error) {
            return guard(error, [&] { from(self).analyze_headers(); });
          },
          [](const lens_input* self, size_t index, lens_str* rule, lens_str* message, lens_str* file, int* fails) {
            return static_cast<int>(from(self).describe_finding(index, *rule, *message, *file, *fails));
          },
          [](const lens_input* self, uint32_t role) { from(self).role_ = role; },
          guarded([](Input& self, const lens_finding* finding) {
            self.open_checkpoint().findings.push_back(Finding::from(finding));
          }),
          guarded([](Input& self, lens_verdict* out) { self.settle(*out); }),
          guarded([](Input& self, const lens_sink* path) { write(path, self.seal()); }),
          guarded([](Input& self, const lens_tensors** out) { *out = self.whole_tensors(); }),
          guarded([](Input& self, const lens_sink* reasons) { self.write_losses(reasons); })};
}

Input& Input::from(const lens_input* abi) {
  if (abi == nullptr) throw plugin_error("a checkpoint is NULL");
  return *static_cast<Input*>(abi->host_data);
}

Checkpoint& Input::open_checkpoint() {
  if (!checkpoint_.open) throw plugin_error("a checkpoint is used after it was concluded");
  return checkpoint_;
}

const Tensor& Input::tensor(std::uint64_t index) {
  if (index >= infos_.size()) throw plugin_error("a tensor's index is out of range");
  return open_checkpoint().at(index);
}

void Input::select(std::size_t index, bool selected) {
  if (index >= infos_.size()) return;
  Tensor& tensor = checkpoint_.at(index);
  tensor.selected = selected;
  if (!tensor.derivation) return;
  for (const std::size_t input : tensor.derivation->inputs) select(input, selected);
}

std::uint64_t Input::add_view(const lens_view& view) {
  const Tensor& parent = tensor(view.parent);
  Tensor seen = parent;
  seen.pieces.clear();
  seen.copies = {};
  seen.metrics = {};
  seen.callbacks.reset();
  seen.alias_of = no_tensor;
  seen.shape = Shape(view.shape, view.shape + view.rank);
  Layout layout{view.offset_elements};
  if (view.stride_elements != nullptr) layout.strides = Shape(view.stride_elements, view.stride_elements + view.rank);
  bool fits = false;
  try {
    seen.element_count = element_count(seen.shape);
    fits = checked_add(layout.offset, span_elements(seen.shape, layout.strides)) <= parent.element_count;
  } catch (const Error&) {
    // An overflow is the plugin's mistake, and no damage.
  }
  if (!fits || view.rank > LENS_MAX_RANK) throw plugin_error(fmt::format("a view does not fit in '{}'", parent.name));
  if (seen.element_count == 0 || is_dense(seen.shape, layout.strides)) layout.strides.clear();
  seen.derivation = std::make_shared<Derivation>(Derivation{{view.parent}, std::move(layout)});
  infos_.push_back(info_of(checkpoint_.derived.emplace_back(std::move(seen)), infos_.size()));
  return infos_.size() - 1;
}

void Input::require(std::size_t index) {
  if (index >= infos_.size()) return;
  select(index, true);
  const Tensor& tensor = checkpoint_.at(index);
  if (run_.headers_only) return;
  if (tensor.state == TensorState::placeholder) needed_placeholders_.push_back(tensor.name);
  if (tensor.derivation == nullptr || tensor.state != TensorState::undecodable) return;
  // Reports list stored tensors, so the codes stand for a weight that cannot be decoded.
  Tensor& codes = checkpoint_.tensors[checkpoint_.roots_of(index).front()];
  if (!codes.is_readable()) return;
  codes.state = TensorState::undecodable;
  codes.note = tensor.note;
}

ScanSide Input::begin_pass(bool analyze) {
  for (const Tensor& tensor : open_checkpoint().tensors) {
    if (tensor.selected && tensor.is_alias()) checkpoint_.tensors[tensor.alias_of].selected = true;
  }
  is_read_ = true;
  if (analyze && !std::exchange(is_analyzed_, true)) return {checkpoint_, &run_.analyzers};
  // So that a comparison and a seal share one reading.
  return {checkpoint_, proof() != nullptr && proof()->is_sealed() ? &run_.hashers() : nullptr};
}

// Null for an input that is not reported.
Proof* Input::proof() {
  if (!proof_ && !is_dropped()) proof_.emplace(open_checkpoint(), run_);
  return proof_ ? &*proof_ : nullptr;
}

void Input::add_other_name(std::string_view name) {
  if (!run_.judge.requirements().empty()) other_names_.emplace_back(name);
}

void Input::analyze() {
  use_as_subject();
  run_.judge.expect_analysis();
  if (run_.headers_only || begin_pass(true).analyzers != &run_.analyzers) return;
  scan(checkpoint_, run_.analyzers, run_.workers());
}

void Input::analyze_headers() {
  use_as_subject();
  // Then it is the user who keeps the rules from the values, and not the command.
  if (run_.options.headers_only) run_.judge.expect_analysis();
  if (!std::exchange(has_scanned_headers_, true)) scan_headers(open_checkpoint(), run_.analyzers, run_.workers());
}

const lens_tensors* Input::whole_tensors() {
  if (!whole_reader_) whole_reader_.emplace(open_checkpoint(), run_.workers());
  return whole_reader_->abi();
}

void Input::write_losses(const lens_sink* reasons) {
  for (const Error& failure : open_checkpoint().failures) write(reasons, failure.what());
  for (const Finding& finding : checkpoint_.findings) {
    const Rule* rule = run_.config.find_rule(finding.rule);
    if (checkpoint_.tensors.empty() || (rule != nullptr && rule->means_loss))
      write(reasons,
            fmt::format("{}: {}: {}", finding.file.empty() ? name_ : finding.file, finding.rule, finding.message));
  }
}

bool Input::describe_finding(std::size_t index, lens_str& rule, lens_str& message, lens_str& file, int& fails) const {
  if (checkpoint_.open || index >= checkpoint_.findings.size()) return false;
  const Finding& finding = checkpoint_.findings[index];
  rule = to_c(finding.rule);
  message = to_c(finding.message);
  file = to_c(finding.file);
  fails = reaches(finding.severity, run_.config.fail_on);
  return true;
}

// Only weights are an error without data. Any other such tensor still must not pass for compared.
void Input::refuse_placeholders() {
  if (needed_placeholders_.empty() || count_findings(checkpoint_, Severity::error) > 0) return;
  checkpoint_.add_failure(
      unsupported(fmt::format("{}: '{}' was saved without data, so it cannot be compared. Save it with its "
                              "values, or leave it out with --exclude.",
                              name_, needed_placeholders_.front())));
}

void Input::conclude() {
  if (!checkpoint_.open) return;
  whole_reader_.reset();
  if (run_.headers_only && !has_scanned_headers_) scan_headers(checkpoint_, run_.analyzers, run_.workers());
  if (!is_dropped()) proof()->verify(checkpoint_, is_read_);
  if (checkpoint_.global.empty()) add_empty_summaries(checkpoint_, run_.analyzers);
  run_.judge.judge(checkpoint_, is_subject_ || !is_base_, std::exchange(other_names_, {}));
  refuse_placeholders();
  checkpoint_.close();
  infos_.clear();
}

void Input::add_verdicts(Checkpoint& pairs) {
  for (Finding& finding : pairs.findings) verdicts_.findings.push_back(std::move(finding));
  verdicts_.findings_ignored += pairs.findings_ignored;
  for (const RuleCoverage& more : pairs.rule_coverage) {
    std::vector<RuleCoverage>& known = verdicts_.rule_coverage;
    const auto same = std::ranges::find(known, more.rule, &RuleCoverage::rule);
    if (same == known.end()) {
      known.push_back(more);
      continue;
    }
    if (same->lacking.empty()) same->lacking = more.lacking;
    same->evaluated += more.evaluated;
    same->not_evaluated += more.not_evaluated;
  }
}

std::size_t Input::error_count() const {
  if (released_) return released_->errors;
  // A finding gets its rule's severity only when the checkpoint is judged.
  const auto is_error = [&](const Finding& finding) {
    const Rule* rule = checkpoint_.open ? run_.config.find_rule(finding.rule) : nullptr;
    return (rule != nullptr ? rule->severity : finding.severity) == Severity::error;
  };
  return static_cast<std::size_t>(std::ranges::count_if(checkpoint_.findings, is_error)) +
         count_findings(verdicts_, Severity::error);
}

bool Input::is_fully_checked() const {
  return released_ ? released_->is_fully_checked
                   : checkpoint_.failures.empty() && checkpoint_.coverage().unchecked == 0;
}

void Input::take_in_verdicts() {
  for (Finding& finding : verdicts_.findings) checkpoint_.findings.push_back(std::move(finding));
  for (RuleCoverage& rule : verdicts_.rule_coverage) checkpoint_.rule_coverage.push_back(std::move(rule));
  checkpoint_.findings_ignored += verdicts_.findings_ignored;
  verdicts_ = Checkpoint();
  sort_by_severity(checkpoint_.findings);
}

void Input::settle(lens_verdict& out) {
  conclude();
  take_in_verdicts();
  if (!std::exchange(is_settled_, true) && (is_read_ || run_.options.headers_only))
    check_own_gates(checkpoint_, run_.headers_only, run_.judge, run_.options.selection);
  const Report alone = run_.empty_report();
  const std::vector<Error>& failures = checkpoint_.failures;
  summary_ = failures.empty() ? outcome_of(alone, checkpoint_) : failures.front().what();
  findings_json_ = findings_json(checkpoint_);
  const lens_verdict verdict{out.struct_size,
                             static_cast<std::uint32_t>(alone.status(checkpoint_)),
                             static_cast<std::uint32_t>(alone.exit_code(checkpoint_)),
                             failures.empty() ? lens_status{LENS_OK} : failures.front().status(),
                             to_c(summary_),
                             to_c(findings_json_)};
  std::memcpy(&out, &verdict, std::min<std::size_t>(out.struct_size, sizeof verdict));
}

std::string Input::seal() {
  if (!is_settled_) throw plugin_error("a checkpoint is sealed before it was settled");
  if (proof_ && run_.empty_report().status(checkpoint_) == Status::pass) proof_->write_seal(checkpoint_);
  return checkpoint_.written_seal;
}

Checkpoint Input::release() {
  released_ = Released{error_count(), is_fully_checked()};
  take_in_verdicts();
  checkpoint_.is_set_aside = role_ == LENS_INPUT_SET_ASIDE;
  return std::move(checkpoint_);
}

}  // namespace lens::core
