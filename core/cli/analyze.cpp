#include "cli/command.hpp"
#include "cli/gates.hpp"
#include "cli/session.hpp"
#include "proof/manifest.hpp"
#include "proof/sha256.hpp"
#include "rules/judge.hpp"
#include "scan/scan.hpp"
#include "support/console.hpp"
#include "support/interrupt.hpp"

namespace lens::core {
namespace {

FlagGroup proof_flags() {
  return {
      "Proof",
      {{"save-manifest", Flag::Kind::once, "FILE", "store each tensor's hash and metrics"},
       {"manifest", Flag::Kind::once, "FILE", "find any changed bit, and any added or lost tensor, against a manifest"},
       {"verify-sha256", Flag::Kind::toggle, "",
        "check files against the SHA-256 that the Hub, its cache or Megatron gives"}}};
}

void check_flags(const Arguments& arguments, std::size_t targets) {
  if (targets == 0)
    throw usage_error("there is nothing to analyze. Name a checkpoint, or list it under 'inputs' in the config.");
  for (const Flag& flag : proof_flags().flags) {
    if (arguments.has(flag.name) && arguments.has("headers-only")) {
      throw usage_error(
          fmt::format("--{} needs the weights, which --headers-only does not read. Keep one.", flag.name));
    }
  }
  if (arguments.has("save-manifest") && targets > 1)
    throw usage_error("a manifest describes one checkpoint. Name only one.");
}

const DigestOffer* requested_sha256(const Arguments& arguments, Registry& registry) {
  if (!arguments.has("verify-sha256")) return nullptr;
  if (const DigestOffer* digest = registry.find_digest("sha256")) return digest;
  throw plugin_error("no plugin computes SHA-256. Reinstall lens; `lens plugins` shows what it has.");
}

// Empty if it may be written.
std::string objection_to_manifest(const std::string& path, const Report& report) {
  const auto is_whole = [](const Checkpoint& checkpoint) {
    const Coverage coverage(checkpoint);
    const auto is_damage = [](const Finding& finding) {
      return finding.rule == rule_id::checksum_mismatch || finding.means_loss();
    };
    return coverage.read > 0 && coverage.lost + coverage.unchecked == 0 &&
           std::none_of(checkpoint.findings.begin(), checkpoint.findings.end(), is_damage);
  };
  // It would later vouch for the damage.
  if (report.checkpoints.empty() || !is_whole(report.checkpoints.front()))
    return "the checkpoint is damaged or was not read whole";
  if (report.status() == Status::incomplete) return "the check is incomplete";
  if (Output::is_stream(path) || !is_manifest(path)) return "";
  if (report.status() != Status::pass)
    return "the checkpoint fails, and the manifest that is there may be all that proves a good copy. Name another file";
  if (Coverage(report.checkpoints.front()).unselected > 0 &&
      !Manifest(path, report.analyzers).leaves_out_the_unselected(report.checkpoints.front()))
    return "this run left out tensors that the manifest there does not. Name another file";
  return "";
}

void save_manifest(const std::string& path, Report& report) {
  const std::string objection = objection_to_manifest(path, report);
  if (objection.empty()) {
    Output out(path);
    write_manifest(report, out);
    return out.commit();
  }
  const std::string refusal = fmt::format("{} was not written, because {}.", path, objection);
  report.exit_code() == ExitCode::pass ? report.checkpoints.front().add_failure(unsupported(refusal))
                                       : print_note(refusal);
}

ExitCode analyze(const Arguments& arguments, Registry& registry, Cluster& cluster) {
  Session session(arguments, registry, cluster);
  check_flags(arguments, session.targets().size());
  if (arguments.has("manifest") || arguments.has("save-manifest")) session.require_analyzer(hashing_analyzer);
  const AnalyzerSet analyzers(session.config().analyzers);
  Judge judge(session.config(), analyzers, registry, "analyze", session.crew().workers);
  judge.expect_analysis();
  const DigestOffer* sha256 = requested_sha256(arguments, registry);
  std::optional<Manifest> manifest;
  if (const auto path = arguments.text("manifest")) manifest.emplace(*path, analyzers);

  Report report{"analyze", session.config(), analyzers, arguments.has("headers-only")};
  for (const std::string& target : session.targets()) {
    try {
      Checkpoint checkpoint = session.open(target);
      settle_selection(checkpoint, session.selection());
      (report.headers_only ? scan_headers : scan)(checkpoint, analyzers, session.crew());
      if (manifest) manifest->verify(checkpoint, session.selection());
      if (sha256 != nullptr) verify_sha256(checkpoint, *sha256, session.crew());
      judge.judge(checkpoint);
      checkpoint.close();
      report.checkpoints.push_back(std::move(checkpoint));
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      throw_if_interrupted();
      report.failures.push_back(error);
    }
  }
  throw_if_interrupted();
  check_gates(report, judge, session.selection());
  if (!session.reaches_report()) return ExitCode::pass;
  if (const auto path = arguments.text("save-manifest")) save_manifest(*path, report);
  return session.publish(report);
}

}  // namespace

Command analyze_command() {
  return {"analyze",
          "[TARGET...]",
          "Is this checkpoint whole and healthy? If not, what is wrong, where, and what should I do?",
          "  lens analyze model.safetensors\n"
          "  lens analyze --config rules.yaml\n"
          "  lens analyze runs/step_1000/ --fail-on warning --json report.json\n"
          "  lens analyze hf://distilbert/distilgpt2 --include '**.mlp.**' --tensors\n"
          "  lens analyze copy/ --manifest original.manifest\n",
          {rule_flags(), reading_flags(), proof_flags(), output_flags()},
          analyze};
}

}  // namespace lens::core
