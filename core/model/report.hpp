// The one result that every output renders.
#pragma once

#include <array>

#include "model/checkpoint.hpp"
#include "model/metric.hpp"

namespace lens::core {

enum class ExitCode { pass = 0, finding = 1, could_not_check = 2, plugin = 3, credentials = 4 };

inline constexpr std::array<std::string_view, 5> exit_code_meanings{
    "everything selected was checked, and nothing reached --fail-on", "a finding reached --fail-on",
    "could not check: usage, config, no such target, an unknown format, the disk or the network",
    "a plugin or a detector is missing, incompatible or failed", "credentials are missing or were refused"};

ExitCode exit_code_of(const Error& error);

enum class Status { pass, fail, incomplete };  // as LENS_VERDICT_...

std::string_view name_of(Status status);

std::size_t count_findings(const Checkpoint& checkpoint, Severity severity);
std::size_t count_tensors(const Checkpoint& checkpoint, Label Tensor::*field, std::string_view value);

class JsonWriter;
class Output;
class Screen;

// The part of a report that a command plugin writes.
class Body {
 public:
  virtual ~Body() = default;
  [[nodiscard]] virtual std::string verdict() const = 0;
  [[nodiscard]] virtual std::string answer() const = 0;
  virtual void write_text(Screen& screen) const = 0;
  virtual void write_json(JsonWriter& json) const = 0;
  virtual void write_csv(Output& out) const = 0;
};

// The one command that is no plugin.
inline constexpr const char* analyze_command_id = "analyze";

struct Report {
  std::string command;
  FailOn fail_on = FailOn::error;
  bool headers_only = false;
  std::vector<Metric> tensor_metrics = {};   // what `Tensor::metrics` holds
  std::vector<Metric> summary_metrics = {};  // and a `Summary`
  std::vector<Checkpoint> checkpoints = {};
  std::vector<Error> failures = {};     // of targets that have no checkpoint here
  std::vector<std::string> notes = {};  // about the config and the flags; they change no verdict

  std::shared_ptr<const Body> body = {};  // of a command plugin that ran to its end
  bool has_command_failed = false;        // see `lens_session.fail`
  bool gives_answer = false;              // see `lens_command.write_answer`
  bool is_live = false;                   // see LENS_COMMAND_LIVE
  bool is_recursive = false;
  std::size_t unread_alternatives = 0;  // that --recursive found in formats that no plugin reads

  // What could not be checked outranks what was found, so that a script never takes a partial result for a whole one.
  [[nodiscard]] ExitCode exit_code() const;
  [[nodiscard]] ExitCode exit_code(const Checkpoint& checkpoint) const;
  [[nodiscard]] bool fails_on(Severity severity) const { return reaches(severity, fail_on); }
  // Its own, and then those of its checkpoints.
  [[nodiscard]] std::vector<std::string> failure_messages() const;
  [[nodiscard]] Status status() const;
  [[nodiscard]] Status status(const Checkpoint& checkpoint) const;
};

}  // namespace lens::core
