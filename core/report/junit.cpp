#include "report/writers.hpp"

#include "support/output.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

// CI systems cut or refuse long texts. The JSON report has everything.
constexpr std::size_t findings_per_case = 100;
constexpr std::size_t names_per_finding = 20;

struct TestCase {
  std::string name;
  std::string_view outcome = {};  // "failure", "error" or "skipped"; empty for a pass
  std::string message = {};
  std::vector<std::string> lines = {};
};

struct TestSuite {
  std::string name;
  std::vector<TestCase> cases;
};

std::string xml_text(std::string_view text) {
  std::string safe;
  for (const char c : escaped(text)) {
    switch (c) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += c;
    }
  }
  return safe;
}

std::string headline_of(const Finding& finding) {
  const std::string subject = finding.subject();
  return subject.empty() ? finding.message : fmt::format("{}: {}", subject, finding.message);
}

void add_lines(const Finding& finding, std::vector<std::string>& lines) {
  lines.push_back(fmt::format("{}: {}", name_of(finding.severity), headline_of(finding)));
  if (!finding.file.empty()) lines.push_back("  " + finding.place());
  if (finding.tensors.size() < 2) return;
  const std::size_t shown = std::min(finding.tensors.size(), names_per_finding);
  for (std::size_t i = 0; i < shown; ++i) lines.push_back("  " + finding.tensors[i]);
  if (shown < finding.tensors.size()) lines.push_back(fmt::format("  and {} more", finding.tensors.size() - shown));
}

TestCase case_of_findings(const Report& report, std::vector<const Finding*> findings) {
  std::ranges::stable_sort(findings, std::greater{}, &Finding::severity);
  const Finding& worst = *findings.front();
  TestCase result{worst.rule, report.fails_on(worst.severity) ? "failure" : "", headline_of(worst)};
  if (findings.size() > 1) result.message += fmt::format(" (and {} more)", with_commas(findings.size() - 1));
  const std::size_t shown = std::min(findings.size(), findings_per_case);
  for (std::size_t i = 0; i < shown; ++i) {
    add_lines(*findings[i], result.lines);
    const bool ends_advice = i + 1 == shown || findings[i + 1]->advice != findings[i]->advice;
    if (ends_advice && !findings[i]->advice.empty()) result.lines.push_back("What to do: " + findings[i]->advice);
  }
  if (shown < findings.size()) result.lines.push_back(fmt::format("and {} more", with_commas(findings.size() - shown)));
  return result;
}

TestCase case_of_failures(const std::vector<Error>& failures, std::string message) {
  return {"coverage", "error", failures.empty() ? std::move(message) : failures.front().what(),
          texts_of(failures, &Error::what)};
}

// Without this case, a checkpoint that was hardly read would show as all green.
TestCase case_of_coverage(const Report& report, const Checkpoint& checkpoint) {
  const Coverage coverage = checkpoint.coverage();
  const std::string reading =
      fmt::format("{} of {} read", with_commas(coverage.read), counted(checkpoint.tensors.size(), "tensor"));
  if (report.status(checkpoint) == Status::incomplete) return case_of_failures(checkpoint.failures, reading);
  if (coverage.lost > 0) return {"coverage", "skipped", reading};
  if (report.headers_only) return {"coverage", "skipped", "the structure was checked; no weights were read"};
  return {"coverage", "", "", {reading}};
}

TestSuite suite_of(const Report& report, const Checkpoint& checkpoint) {
  std::map<std::string_view, std::vector<const Finding*>> findings_by_rule;
  for (const Finding& finding : checkpoint.findings) findings_by_rule[finding.rule].push_back(&finding);
  TestSuite suite{checkpoint.target, {case_of_coverage(report, checkpoint)}};
  for (const auto& [rule, findings] : findings_by_rule) suite.cases.push_back(case_of_findings(report, findings));
  for (const RuleCoverage& rule : checkpoint.rule_coverage) {
    if (findings_by_rule.contains(rule.rule)) continue;
    if (rule.evaluated > 0) {
      suite.cases.push_back({rule.rule, "", "", {"evaluated on " + counted(rule.evaluated, "tensor")}});
    } else if (rule.not_evaluated > 0) {
      suite.cases.push_back({rule.rule, "skipped", "not evaluated, for lack of a metric or of peers"});
    } else if (rule.is_added) {
      suite.cases.push_back({rule.rule, "skipped", "matched no tensor"});
    }
  }
  return suite;
}

std::string totals_of(std::span<const TestSuite> suites) {
  std::map<std::string_view, std::size_t> by_outcome;
  std::size_t tests = 0;
  for (const TestSuite& suite : suites) {
    tests += suite.cases.size();
    for (const TestCase& test : suite.cases) ++by_outcome[test.outcome];
  }
  return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="0")", tests, by_outcome["failure"],
                     by_outcome["error"], by_outcome["skipped"]);
}

void write_case(const TestSuite& suite, const TestCase& test, Output& out) {
  std::string text;
  for (const std::string& line : test.lines) text += xml_text(line) + '\n';
  out.print(R"(    <testcase classname="{}" name="{}" time="0">)", xml_text(suite.name), xml_text(test.name));
  if (test.outcome.empty()) {
    out.print("<system-out>{}</system-out>", text);
  } else {
    out.print(R"(<{0} message="{1}">{2}</{0}>)", test.outcome, xml_text(test.message), text);
  }
  out.write("</testcase>\n");
}

}  // namespace

void write_junit(const Report& report, Output& out) {
  const std::string title = "lens " + report.command;
  std::vector<TestSuite> suites;
  if (!report.failures.empty()) suites.push_back({title, {case_of_failures(report.failures, "")}});
  // CI systems merge cases of one name, and a target can be given twice.
  std::map<std::string_view, std::size_t> uses;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    suites.push_back(suite_of(report, checkpoint));
    if (const std::size_t use = ++uses[checkpoint.target]; use > 1) suites.back().name += fmt::format(" ({})", use);
  }

  out.print("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{}\" {}>\n", xml_text(title),
            totals_of(suites));
  for (const TestSuite& suite : suites) {
    out.print("  <testsuite name=\"{}\" {}>\n", xml_text(suite.name), totals_of({&suite, 1}));
    for (const TestCase& test : suite.cases) write_case(suite, test, out);
    out.write("  </testsuite>\n");
  }
  out.write("</testsuites>\n");
}

}  // namespace lens::core
