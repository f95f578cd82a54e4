#include <set>

#include "report/terminal.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t shown_in_full = 3;
constexpr std::size_t shown_with_warnings = 10;

// Why it could not be checked, or else the rules that it broke.
std::string causes_of(const Checkpoint& checkpoint) {
  if (!checkpoint.failures.empty()) {
    std::string_view cause = checkpoint.failures.front().what();
    if (cause.starts_with(checkpoint.target + ' ') || cause.starts_with(checkpoint.target + ": "))
      cause = trimmed(cause.substr(checkpoint.target.size() + 1));
    return std::string(cause);
  }
  std::vector<std::string> rules;
  for (const Finding& finding : checkpoint.findings) {
    if (finding.severity > Severity::info && !contains(rules, finding.rule)) rules.push_back(finding.rule);
  }
  return joined_up_to(rules, 4);
}

// One checkpoint for each kind of fault says more than three for the first.
void write_examples(const Report& report, Screen& screen) {
  std::set<std::string> shown;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    if (report.status(checkpoint) == Status::pass || checkpoint.findings.empty() || shown.size() == shown_in_full ||
        !shown.insert(checkpoint.findings.front().rule).second)
      continue;
    screen.line({{checkpoint.target, Colour::bold}, ": ", outcome_of(report, checkpoint)});
    write_findings(checkpoint.findings, {2, 3}, screen);
    screen.line();
  }
}

std::string tally_of(const Report& report) {
  std::map<Status, std::size_t> counts{{Status::incomplete, report.failures.size()}};
  std::size_t proven = 0, sealed = 0;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    const bool has_passed = report.status(checkpoint) == Status::pass;
    ++counts[report.status(checkpoint)];
    proven +=
        has_passed && checkpoint.bytes_checksummed >= std::max<std::uint64_t>(checkpoint.coverage().bytes_read, 1);
    sealed += !checkpoint.written_seal.empty();
  }
  const std::size_t passed = counts[Status::pass];
  std::string text = fmt::format("{} of {} checkpoints pass", with_commas(passed),
                                 with_commas(report.checkpoints.size() + report.failures.size()));
  if (report.headers_only) {
    text += " in their structure; no weights were read";
  } else if (passed > 0) {
    text += proven == passed ? ", proven by checksums"
            : proven == 0    ? ", judged by values"
                          : fmt::format(", {} proven by checksums and the rest judged by values", with_commas(proven));
  }
  for (const auto& [count, phrase] : {std::pair{counts[Status::fail], "failed"},
                                      {counts[Status::incomplete], "could not be checked"},
                                      {sealed, "sealed"}}) {
    if (count > 0) text += fmt::format("; {} {}", with_commas(count), phrase);
  }
  if (report.unread_alternatives > 0)
    text += fmt::format("; {} in other formats not checked", counted(report.unread_alternatives, "alternative"));
  return text;
}

}  // namespace

void write_store(const Report& report, Screen& screen) {
  write_examples(report, screen);
  std::vector<Row> rows;
  std::size_t warned = 0;
  for (const Status status : {Status::pass, Status::incomplete, Status::fail}) {
    for (const Checkpoint& checkpoint : report.checkpoints) {
      const bool is_shown =
          report.status(checkpoint) == status &&
          (status != Status::pass || (!causes_of(checkpoint).empty() && ++warned <= shown_with_warnings));
      if (is_shown)
        rows.push_back({status == Status::pass ? Span("warning", Colour::yellow) : status_word(status),
                        checkpoint.target, causes_of(checkpoint)});
    }
    if (status == Status::pass && warned > shown_with_warnings)
      rows.push_back({{"warning", Colour::yellow},
                      fmt::format("and {} more (--verbose shows them)", with_commas(warned - shown_with_warnings))});
  }
  screen.table(rows, "l");
  for (const Error& failure : report.failures)
    screen.line({"  ", status_word(Status::incomplete), "  ", failure.what()});
  if (!rows.empty() || !report.failures.empty()) screen.line();
  screen.line({status_word(report.status()), "  " + tally_of(report)});
}

}  // namespace lens::core
