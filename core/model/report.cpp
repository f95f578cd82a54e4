#include "model/report.hpp"

namespace lens::core {
namespace {

bool has_failed(const Report& report, const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.findings,
                             [&](const Finding& finding) { return report.fails_on(finding.severity); });
}

}  // namespace

ExitCode exit_code_of(const Error& error) {
  if (error.status() == LENS_DENIED) return ExitCode::credentials;
  return error.status() == LENS_FAILED ? ExitCode::plugin : ExitCode::could_not_check;
}

std::string_view name_of(Status status) {
  return status == Status::pass ? "pass" : status == Status::fail ? "fail" : "incomplete";
}

std::size_t count_findings(const Checkpoint& checkpoint, Severity severity) {
  return static_cast<std::size_t>(std::ranges::count(checkpoint.findings, severity, &Finding::severity));
}

std::size_t count_tensors(const Checkpoint& checkpoint, Label Tensor::*field, std::string_view value) {
  return static_cast<std::size_t>(
      std::ranges::count_if(checkpoint.tensors, [&](const Tensor& tensor) { return tensor.*field == value; }));
}

ExitCode Report::exit_code(const Checkpoint& checkpoint) const {
  ExitCode code = ExitCode::pass;
  if (fail_on != FailOn::never && has_failed(*this, checkpoint)) code = ExitCode::finding;
  if (checkpoint.coverage().unchecked > 0) code = ExitCode::could_not_check;
  for (const Error& failure : checkpoint.failures) code = std::max(code, exit_code_of(failure));
  return code;
}

ExitCode Report::exit_code() const {
  ExitCode code = has_command_failed ? ExitCode::finding : ExitCode::pass;
  for (const Checkpoint& checkpoint : checkpoints) {
    if (!checkpoint.is_set_aside) code = std::max(code, exit_code(checkpoint));
  }
  for (const Error& failure : failures) code = std::max(code, exit_code_of(failure));
  return code;
}

Status Report::status(const Checkpoint& checkpoint) const {
  if (exit_code(checkpoint) > ExitCode::finding) return Status::incomplete;
  return has_failed(*this, checkpoint) ? Status::fail : Status::pass;
}

std::vector<std::string> Report::failure_messages() const {
  std::vector<std::string> messages = texts_of(failures, &Error::what);
  for (const Checkpoint& checkpoint : checkpoints) {
    if (checkpoint.is_set_aside) continue;
    for (const Error& failure : checkpoint.failures) messages.emplace_back(failure.what());
  }
  return messages;
}

Status Report::status() const {
  if (!failures.empty()) return Status::incomplete;
  Status worst = has_command_failed ? Status::fail : Status::pass;
  for (const Checkpoint& checkpoint : checkpoints) {
    if (!checkpoint.is_set_aside) worst = std::max(worst, status(checkpoint));
  }
  return worst;
}

}  // namespace lens::core
