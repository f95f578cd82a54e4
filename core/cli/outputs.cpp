#include "cli/outputs.hpp"

#include <array>

#include "cli/console.hpp"
#include "cli/existing_file.hpp"
#include "report/terminal.hpp"
#include "report/writers.hpp"
#include "verify/manifest.hpp"

namespace lens::core {
namespace {

struct Writer {
  const char* flag;
  void (*write)(const Report&, Output&);
};

constexpr std::array<Writer, 5> writers{{{"json", write_json},
                                         {"html", write_html},
                                         {"junit", write_junit},
                                         {"csv", write_csv},
                                         {"save-baseline", write_baseline}}};

// Empty if it may be written.
std::string objection_to_manifest(const std::string& path, const Report& report) {
  const auto is_whole = [](const Checkpoint& checkpoint) {
    const Coverage coverage = checkpoint.coverage();
    const auto is_damage = [](const Finding& finding) {
      return finding.rule == rule_id::checksum_mismatch || finding.means_loss;
    };
    return coverage.read > 0 && coverage.lost + coverage.unchecked == 0 &&
           std::ranges::none_of(checkpoint.findings, is_damage);
  };
  // It would later vouch for the damage.
  if (report.checkpoints.empty() || !is_whole(report.checkpoints.front()))
    return "the checkpoint is damaged or was not read whole";
  if (report.status() == Status::incomplete) return "the check is incomplete";
  if (Output::is_stream(path) || !is_manifest(path)) return "";
  if (report.status() != Status::pass)
    return "the checkpoint fails, and the manifest that is there may be all that proves a good copy. Name another file";
  if (report.checkpoints.front().coverage().unselected > 0 &&
      !Manifest(path, report.tensor_metrics).leaves_out_the_unselected(report.checkpoints.front()))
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

}  // namespace

std::vector<std::string> writer_flags() {
  std::vector<std::string> flags{"save-manifest"};
  for (const Writer& writer : writers) flags.emplace_back(writer.flag);
  return flags;
}

void publish(Report& report, const Arguments& arguments, const Destinations& destinations) {
  if (const auto path = arguments.text("save-manifest")) save_manifest(*path, report);
  for (const std::string& note : report.notes) print_note(note);
  const Detail detail{arguments.has("tensors"), arguments.has("verbose"), arguments.has("quiet")};
  // The table of a store has them.
  if (!report.is_recursive || !is_summed_up(report, detail) || destinations.takes_standard_output())
    std::ranges::for_each(report.failure_messages(), print_note);
  if (!destinations.takes_standard_output()) {
    Output out(report.gives_answer || report.is_live ? Output::standard_error : "-");
    Screen screen = screen_on(out);
    write_terminal(report, detail, screen);
    out.commit();
  }
  for (const Writer& writer : writers) {
    if (!arguments.has(writer.flag)) continue;
    const std::string path = *arguments.text(writer.flag);
    // A baseline from a run that stopped short would replace a whole one.
    if (writer.write == write_baseline && report.status() == Status::incomplete &&
        (!report.failures.empty() || existing_at(path) != Existing::nothing)) {
      print_note(fmt::format("{} was not written, because the check is incomplete.", path));
      continue;
    }
    Output out(path);
    writer.write(report, out);
    out.commit();
  }
  // Last, so that a script gets no answer from a run that then fails to write a report.
  if (report.gives_answer && report.status() == Status::pass && !destinations.takes_standard_output())
    print_answer(report.body->answer());
}

void withdraw_reports(const std::vector<std::string>& words, const Error& failure) {
  std::vector<std::string> tokens;
  for (const std::string& word : words) {
    const std::size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    tokens.push_back(word.substr(0, equals));
    if (equals != std::string::npos) tokens.push_back(word.substr(equals + 1));
  }
  if (tokens.empty()) return;
  // A target may stand where the command should.
  Report report{tokens.front().find('/') == std::string::npos ? tokens.front() : ""};
  report.failures.push_back(failure);
  for (std::size_t i = 0; i + 1 < tokens.size() && tokens[i] != "--"; ++i) {
    const auto* writer =
        std::ranges::find(writers, tokens[i], [](const Writer& w) { return fmt::format("--{}", w.flag); });
    const std::string& path = tokens[i + 1];
    if (writer == writers.end() || writer->write == write_baseline) continue;
    const auto is_baseline = [&](const std::string& flag, const std::string& value) {
      return flag == "--baseline" && is_same_file(value, path);
    };
    try {
      if (existing_at(path) != (writer->write == write_csv ? Existing::table : Existing::report) ||
          std::ranges::adjacent_find(tokens, is_baseline) != tokens.end())
        continue;
      Output out(path);
      writer->write(report, out);
      out.commit();
    } catch (const Error&) {
      print_note(fmt::format("{} could not be replaced, and is still the report of an earlier run", path));
    }
  }
}

}  // namespace lens::core
