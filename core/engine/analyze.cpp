#include "engine/run.hpp"
#include "scan/scan.hpp"
#include "verify/manifest.hpp"
#include "verify/sha256.hpp"

namespace lens::core {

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

  run.judge.expect_analysis();
  for (const std::string& target : run.targets()) {
    try {
      Checkpoint checkpoint = run.open(target);
      settle_selection(checkpoint, options.selection);
      (options.headers_only ? scan_headers : scan)(checkpoint, run.analyzers, run.workers());
      if (manifest) manifest->verify(checkpoint, options.selection);
      if (sha256 != nullptr) verify_sha256(checkpoint, *sha256, run.workers());
      run.judge.judge(checkpoint);
      checkpoint.close();
      report.checkpoints.push_back(std::move(checkpoint));
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      throw_if_cancelled();
      report.failures.push_back(error);
    }
  }
}

}  // namespace lens::core
