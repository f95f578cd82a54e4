#include "engine/run.hpp"
#include "scan/scan.hpp"
#include "verify/manifest.hpp"
#include "verify/sha256.hpp"

namespace lens::core {
namespace {

// Nothing can be held against a base whose list of tensors is in doubt.
Checkpoint open_base(Run& run) {
  Checkpoint base = run.open(*run.options.base, Run::Purpose::base);
  if (!base.failures.empty()) throw Error(base.failures.front());
  for (const Finding& finding : base.findings) {
    const Rule* rule = run.config.find_rule(finding.rule);
    if (rule != nullptr && rule->severity != Severity::error && !rule->means_loss) continue;
    throw unsupported(
        fmt::format("{} is damaged ({}). `lens analyze --headers-only` on it says where.", base.target, finding.rule));
  }
  return base;
}

// Whether it succeeded. Otherwise the report says why not.
bool attempt(Report& report, std::string_view subject, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    throw_if_cancelled();
    report.failures.emplace_back(error.status(), std::string(subject) + error.what());
    return false;
  }
}

}  // namespace

void analyze(Run& run, Report& report) {
  const RunOptions& options = run.options;
  if (run.targets().empty())
    throw usage_error("there is nothing to analyze. Name a checkpoint, or list it under 'inputs' in the config.");
  if (options.is_for_manifest && run.targets().size() > 1)
    throw usage_error("a manifest describes one checkpoint. Name only one.");
  const DigestOffer* sha256 = options.verifies_sha256 ? run.registry.find_digest(LENS_DIGEST_SHA256) : nullptr;
  if (options.verifies_sha256 && sha256 == nullptr)
    throw plugin_error("no plugin computes SHA-256. Reinstall lens; `lens plugins` shows what it has.");
  std::optional<Manifest> manifest;
  if (options.manifest) manifest.emplace(*options.manifest, report.tensor_metrics);

  std::optional<Checkpoint> base;
  if (options.base && !attempt(report, "--base: ", [&] { base = open_base(run); })) return;

  run.judge.expect_analysis();
  for (const std::string& target : run.targets()) {
    attempt(report, "", [&] {
      Checkpoint checkpoint = run.open(target);
      checkpoint.base = base ? &*base : nullptr;
      settle_selection(checkpoint, options.selection);
      (options.headers_only ? scan_headers : scan)(checkpoint, run.analyzers, run.workers());
      if (manifest) manifest->verify(checkpoint, options.selection);
      if (sha256 != nullptr) verify_sha256(checkpoint, *sha256, run.workers());
      run.judge.judge(checkpoint);
      checkpoint.close();
      report.checkpoints.push_back(std::move(checkpoint));
    });
  }
}

}  // namespace lens::core
