// Options in, report out. It reads no flags, prints nothing, and writes no file but a seal.
#pragma once

#include "catalog/classify.hpp"
#include "catalog/describe.hpp"
#include "model/report.hpp"
#include "report/screen.hpp"
#include "scan/cluster.hpp"
#include "support/monitor.hpp"
#include "verify/sha256.hpp"

namespace lens::core {

struct RuleOptions {
  std::optional<std::string> config = {};  // a path or a bundled name; without it, `default_config`
  std::optional<std::string> baseline = {};
  std::optional<FailOn> fail_on = {};
  std::map<std::string, double> thresholds = {};  // by rule
  std::vector<std::string> detectors = {};        // files of code, for loaders
};

// Ends the whole run, where another error would only fail one target.
struct Refusal : Error {
  explicit Refusal(const Error& error) : Error(error) {}
};

// Addresses must have passed through `masked`.
struct RunOptions {
  std::string command = analyze_command_id;
  std::vector<std::string> targets = {};  // none for the config's `inputs`
  RuleOptions rules = {};
  Selection selection = {};
  std::string format = "auto";  // or one of `format_ids`, to override recognition by content
  unsigned workers = 1;
  Cluster* cluster = nullptr;             // all of its ranks make the same call, and get the same report
  std::uint64_t tensor_memory_bytes = 0;  // see `lens_tensors.budget_bytes`; 0 for half of the memory
  bool headers_only = false;
  bool keeps_histograms = false;
  bool reports_hashes = true;  // Without, `analyze` keeps those of the tensors only where it verifies or seals.
  Sha256 sha256 = Sha256::if_local;
  bool seals = false;                     // each checkpoint that passes
  SettingValues transport_settings = {};  // see `lens_transport.create`
  SettingValues command_settings = {};    // see `lens_session.flags`

  // For `analyze` alone.
  std::optional<std::string> manifest = {};  // to verify
  bool is_for_manifest = false;              // the report is to be stored as one
  bool is_recursive = false;
  std::optional<std::string> base = {};  // the model that the targets are adapters for

  // Sees each input before its weights are read, and may throw a Refusal.
  std::function<void(const std::string& path)> check_input = [](const std::string&) {};

  // For a command with LENS_COMMAND_LIVE. It has a line to show, or has come to its regular end on a cancellation,
  // which the caller should then withdraw.
  std::function<void(const Row& line)> print = [](const Row&) {};
  std::function<void()> on_stopped = [] {};
};

// The config that a run with these options has.
Config configure(const RuleOptions& options, Registry& registry);

// What is wrong with a checkpoint, or kept one from being checked, is in the report. A mistake in the options or the
// config is thrown, and so is a cancellation. Runs may go on side by side, also on one registry, which must outlive
// their reports.
Report run_engine(const RunOptions& options, Registry& registry, const Monitor& monitor = {});

}  // namespace lens::core
