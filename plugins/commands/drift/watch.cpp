#include "watch.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

#include "lib/saves/names.hpp"
#include "metrics.hpp"
#include "watcher.hpp"

namespace lens::drift {

CommandSpec Watch::spec() {
  return {
      .id = "watch",
      .operands = "RUN_FOLDER",
      .summary = "Is each save healthy, as it lands?",
      .examples =
          "  lens watch runs/llama --seal --on-fail ./stop-training.sh\n"
          "  lens watch s3://runs/llama --keep-going --interval 60 --events saves.jsonl\n",
      .options = {{"interval", LENS_OPTION_NUMBER, "S", "look every S seconds (default 5)"},
                  {"idle", LENS_OPTION_NUMBER, "S", "end after S seconds without a change (default: never)"},
                  {"keep-going", LENS_OPTION_BOOLEAN, "", "go on after a save that fails, and after a network fault"},
                  {"events", LENS_OPTION_TEXT, "FILE", "add a line of JSON for each save; - for standard output"},
                  {"on-fail", LENS_OPTION_TEXT, "PROGRAM",
                   "run it, without a shell, with the path of each save that fails"}},
      .metrics = metric_specs(),
      .flags = LENS_COMMAND_LIVE | LENS_COMMAND_SEALS};
}

void Watch::run(const Session& session) {
  const std::vector<std::string> operands = session.operands();
  if (operands.size() != 1) throw unsupported("watch takes one folder: the one that a run writes its saves into.");
  run_ = printable(operands.front());
  tally_ = watch(session, operands.front());
}

std::string Watch::verdict() const {
  const auto [passed, failed, incomplete] = tally_.verdicts;
  if (passed + failed + incomplete == 0) return fmt::format("no save in {} was checked", run_);
  std::string text = fmt::format("{} of {} passed", with_commas(passed), counted(passed + failed + incomplete, "save"));
  if (tally_.deleted > 0) text += fmt::format("; {} more deleted before a check", with_commas(tally_.deleted));
  if (!tally_.first_failed.empty()) text += "; the first that did not is " + tally_.first_failed;
  if (!tally_.last_passed.empty())
    text +=
        fmt::format("; the last good one{} is {}", tally_.first_failed.empty() ? "" : " before it", tally_.last_passed);
  return text;
}

void Watch::write_json(Json& json) const {
  json.key("watch").begin_object();
  json.key("passed").value(tally_.verdicts[LENS_VERDICT_PASS]);
  json.key("failed").value(tally_.verdicts[LENS_VERDICT_FAIL]);
  json.key("incomplete").value(tally_.verdicts[LENS_VERDICT_INCOMPLETE]);
  json.key("deleted").value(tally_.deleted);
  json.key("last_passed").value(unless_empty(tally_.last_passed));
  json.key("first_failed").value(unless_empty(tally_.first_failed));
  json.end();
}

void Watch::write_table(Json& rows) const {
  const auto [passed, failed, incomplete] = tally_.verdicts;
  rows.row("passed", "failed", "incomplete", "deleted", "last_passed", "first_failed");
  rows.row(passed, failed, incomplete, tally_.deleted, tally_.last_passed, tally_.first_failed);
}

}  // namespace lens::drift
