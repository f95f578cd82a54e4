#include "cli/command.hpp"
#include "cli/session.hpp"
#include "rules/judge.hpp"
#include "scan/scan.hpp"
#include "support/interrupt.hpp"

namespace lens::core {
namespace {

ExitCode analyze(const Arguments& arguments, Registry& registry) {
  Session session(arguments, registry);
  const Config& config = session.config();
  const AnalyzerSet analyzers(config.analyzers);
  Judge judge(config, analyzers, registry, "analyze");
  const std::vector<std::string>& targets = session.targets();
  if (targets.empty()) {
    throw usage_error("there is nothing to analyze. Name a checkpoint, or list it under 'inputs' in the config.");
  }

  Report report{"analyze", config, analyzers, arguments.has("headers-only")};
  for (const std::string& target : targets) {
    try {
      Checkpoint checkpoint = session.open(target);
      settle_selection(checkpoint, session.selection());
      (report.headers_only ? scan_headers : scan)(checkpoint, analyzers, session.workers());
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
          "  lens analyze model.pth --include '**.mlp.**' --tensors\n",
          {rule_flags(), reading_flags(), output_flags()},
          analyze};
}

}  // namespace lens::core
