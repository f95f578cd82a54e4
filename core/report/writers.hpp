// A report as a file. Each writer has a source file of its own.
#pragma once

#include "model/report.hpp"
#include "report/json_writer.hpp"

namespace lens::core {

void write_json(const Report& report, Output& out);
// For the page of a report that is too large for it. Numbers are rounded, and a tensor that is not `in_full` has no
// hash, and of its metrics only the headlines.
void write_brief_json(const Report& report, const std::unordered_set<const Tensor*>& in_full, Output& out);
// The keys up to `notes`. Without `with_findings`, it lacks those.
void write_json_head(const Report& report, bool with_findings, Output& out);

// An array as the JSON report has it, on one line.
std::string findings_json(const Checkpoint& checkpoint);

void write_html(const Report& report, Output& out);
// The files of report/html, joined. The report goes where `html_report_mark` is.
std::string_view html_page();
inline constexpr std::string_view html_report_mark = "<!-- report -->";

// A suite for each checkpoint and a case for each rule, so that a CI system can follow a rule from run to run.
void write_junit(const Report& report, Output& out);

// The tensor table. An undefined metric is an empty field.
void write_csv(const Report& report, Output& out);
// One field of RFC 4180 that a spreadsheet shows as text and never runs as a formula.
std::string csv_text(std::string_view text);

void write_baseline(const Report& report, Output& out);
// The keys of a finding's object by which a baseline knows it, besides its rule, severity, tensors and file.
void write_identity(JsonWriter& json, const Finding& finding);

}  // namespace lens::core
