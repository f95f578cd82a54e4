#include "alerts.hpp"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <lens/sdk/export.hpp>
#include <lens/text.hpp>
#include <sstream>
#include <thread>

#include "lib/json_walk/json.hpp"
#include "lib/programs/spawn.hpp"
#include "lib/saves/names.hpp"
#include "steps.hpp"

namespace lens::drift {
namespace {

constexpr std::string_view event_start = R"({"checkpoint": )";

bool is_executable(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) && ::access(path.c_str(), X_OK) == 0;
}

bool can_be_run(const std::string& program) {
  if (program.find('/') != program.npos) return is_executable(program);
  const char* folders = std::getenv("PATH");
  std::istringstream path(folders != nullptr ? folders : "/bin:/usr/bin");
  for (std::string folder; std::getline(path, folder, ':');) {
    if (is_executable(std::filesystem::path(folder) / program)) return true;
  }
  return false;
}

void check_is_log(const std::string& path, FileTypes types) {
  std::error_code absent;
  const bool has_content = std::filesystem::file_size(path, absent) > 0 && !absent && !path.starts_with("/dev/");
  std::string start(event_start.size(), '\0');
  if (has_content) std::ifstream(path).read(start.data(), std::ssize(start));
  const std::string name = std::filesystem::weakly_canonical(path, absent).filename();
  if (has_content ? start == event_start : !types.is(name, ~std::uint32_t{0}) && !name.ends_with("lens.manifest"))
    return;
  throw unsupported(fmt::format("--events would write to {}, which is not a log of events. Name another file.", path));
}

std::string json_text(const std::string& text) { return text.empty() ? "null" : json_walk::quoted(text); }

std::string json_number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{}", *value) : "null";
}

// The first finding, if it is more than a note.
std::string cause_of(const Settled& settled) {
  const json_walk::Json findings = json_walk::Json::parse(settled.findings_json);
  if (findings.members().empty() || findings.members().front()["severity"].text() == "info") return "";
  const json_walk::Json& finding = findings.members().front();
  const auto& tensors = finding["tensors"].members();
  const std::string place = tensors.size() == 1 ? std::string(tensors.front().text())
                            : finding["file"].text() != finding["checkpoint"].text()
                                ? last_segment(finding["file"].text())
                                : "";
  return fmt::format("; {}{}: {}", finding["rule"].text(), place.empty() ? "" : " in " + place,
                     finding["message"].text());
}

}  // namespace

Alerts::Alerts(const Session& session)
    : session_(session),
      events_path_(session.flags().find("events").value_or("")),
      program_(session.flags().find("on-fail").value_or("")) {
  if (session.flags().find("on-fail") && !can_be_run(program_)) {
    throw unsupported(fmt::format(
        "--on-fail names '{}', which is no program that can be run. It takes one program, without arguments or a "
        "shell: put those in a script.",
        program_));
  }
  if (!session.flags().find("events")) return;
  if (events_path_ != "-") check_is_log(events_path_, session.file_types());
  events_.open(events_path_ == "-" ? "/dev/stdout" : events_path_, std::ios::app);
  if (!events_) throw unavailable(fmt::format("cannot write {}. Check the folder and its permissions.", events_path_));
}

void Alerts::tell(const std::string& name, const Checked& checked, bool is_sealed) {
  const Settled& settled = checked.settled;
  const Span word =
      std::array<Span, 3>{{{"PASS", LENS_GREEN}, {"FAIL", LENS_RED}, {"INCOMPLETE", LENS_YELLOW}}}.at(settled.verdict);
  if (events_.is_open()) {
    events_ << fmt::format(R"({}{}, "step": {}, "status": "{}", "findings": {}, "error": {}, "compared_with": {}, )"
                           R"("rel_l2": {}, "sealed": {}}})"
                           "\n",
                           event_start, json_text(name), json_number(checked.step), lowered(word.text),
                           settled.findings_json, json_text(settled.failure != LENS_OK ? settled.summary : ""),
                           json_text(checked.base), json_number(checked.rel_l2), is_sealed)
            << std::flush;
  }
  std::string text = ": " + settled.summary;
  if (checked.rel_l2) text += fmt::format("; moved {} since {}", percent(checked.rel_l2), last_segment(checked.base));
  if (checked.is_base_lost) text += "; not compared, since the save before it is gone";
  if (events_path_ != "-") session_.print({word, "  ", {name, LENS_BOLD}, text + cause_of(settled)});
  if (settled.verdict == LENS_VERDICT_FAIL && !program_.empty()) run_program(name);
  if (events_.is_open() && !events_)
    throw unavailable(fmt::format("cannot write {}. Check its free space.", events_path_));
}

void Alerts::run_program(const std::string& name) const {
  pid_t child = 0;
  const int failure =
      programs::spawn(child, {program_, name.starts_with('-') ? "./" + name : name}, {.output = STDERR_FILENO});
  if (failure != 0)
    return note(fmt::format("{} could not be started: {}", program_, std::generic_category().message(failure)));
  int status = 0;
  // It may well end this process too, and then it goes on by itself.
  while (::waitpid(child, &status, WNOHANG) == 0 && !is_cancelled())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  if (status != 0) note(fmt::format("{} failed for {}", program_, name));
}

}  // namespace lens::drift
