#include "report/terminal.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t indent = 9;

void detail_line(Screen& screen, const Span& span) { screen.line({std::string(indent, ' '), span}); }

void write_names(const std::vector<std::string>& names, const Folding& folding, Screen& screen) {
  const std::size_t shown = names.size() <= folding.names_per_list + 1 ? names.size() : folding.names_per_list;
  for (std::size_t i = 0; i < shown; ++i) detail_line(screen, "  " + names[i]);
  if (shown < names.size()) {
    detail_line(screen,
                {fmt::format("  and {} more (--verbose lists them)", with_commas(names.size() - shown)), Colour::dim});
  }
}

void write_title(const Finding& finding, const std::string& subject, Screen& screen) {
  screen.line({{fmt::format("{:{}}", name_of(finding.severity), indent), colour_of(finding.severity)},
               {finding.rule, Colour::bold},
               subject.empty() ? "" : "  " + subject});
}

void write_finding(const Finding& finding, const Folding& folding, Screen& screen) {
  write_title(finding, finding.subject(), screen);
  screen.paragraph(finding.message, indent);
  if (finding.has_extent()) {
    const Region& region = finding.regions.front();
    detail_line(screen, {(finding.tensors.size() > 1 ? region.name + ": " : "") + region.text(), Colour::dim});
  }
  if (!finding.file.empty()) detail_line(screen, {finding.place(), Colour::dim});
  if (finding.tensors.size() > 1) write_names(finding.tensors, folding, screen);
}

void write_rule(const std::vector<const Finding*>& findings, const Folding& folding, Screen& screen) {
  const std::size_t shown =
      findings.size() <= folding.findings_per_rule + 1 ? findings.size() : folding.findings_per_rule;
  screen.line();
  for (std::size_t i = 0; i < shown; ++i) {
    write_finding(*findings[i], folding, screen);
    // Advice is given once for a run of findings that share it.
    const bool ends_run = i + 1 == shown || findings[i + 1]->advice != findings[i]->advice;
    if (i + 1 == shown && shown < findings.size()) {
      std::vector<std::string> subjects;
      for (std::size_t rest = shown; rest < findings.size(); ++rest) {
        subjects.push_back(findings[rest]->tensors.size() == 1 || findings[rest]->file.empty()
                               ? joined(findings[rest]->tensors, ", ")
                               : findings[rest]->file);
      }
      write_title(*findings[i], fmt::format("{} more like these, in", with_commas(subjects.size())), screen);
      write_names(subjects, folding, screen);
    }
    if (ends_run && !findings[i]->advice.empty())
      screen.paragraph("What to do: " + findings[i]->advice, indent, Colour::dim);
  }
}

}  // namespace

void write_findings(const std::vector<Finding>& findings, const Folding& folding, Screen& screen) {
  std::vector<std::vector<const Finding*>> groups;
  for (const Finding& finding : findings) {
    const auto group = std::ranges::find_if(groups, [&](const auto& members) {
      return members.front()->rule == finding.rule && members.front()->severity == finding.severity;
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(&finding);
  }
  for (const std::vector<const Finding*>& group : groups) write_rule(group, folding, screen);
}

}  // namespace lens::core
