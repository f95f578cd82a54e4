#include "report/terminal.hpp"

#include <cmath>
#include <set>

#include "report/json_writer.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t shown_checkpoints = 8;
constexpr std::size_t shown_entries = 12;
constexpr std::size_t shown_value_bytes = 60;
constexpr std::size_t shown_left_out = 6;

std::string cell(double value) { return std::isnan(value) ? "-" : rounded_number(value); }

void add_if_any(std::vector<std::string>& parts, std::size_t count, std::string_view phrase) {
  if (count > 0) parts.push_back(fmt::format("{} {}", with_commas(count), phrase));
}

std::string outcome(const Report& report, const Checkpoint& checkpoint) {
  std::vector<std::string> parts;
  for (auto [severity, noun] :
       {std::pair{Severity::error, "error"}, {Severity::warning, "warning"}, {Severity::info, "note"}}) {
    if (const std::size_t count = count_findings(checkpoint, severity)) parts.push_back(counted(count, noun));
  }
  std::string text = parts.empty() ? "no findings" : joined(parts, ", ");
  const Coverage coverage = checkpoint.coverage();
  if (report.headers_only) return text + " in the structure; no weights were read";
  if (coverage.read < checkpoint.tensors.size()) {
    return fmt::format("{}; {} of {} read", text, with_commas(coverage.read),
                       counted(checkpoint.tensors.size(), "tensor"));
  }
  return checkpoint.tensors.empty() ? text : fmt::format("{} in {}", text, counted(coverage.read, "tensor"));
}

std::string unchecked_alternatives(std::size_t count) {
  return count == 0 ? "" : fmt::format("; {} not checked", counted(count, "alternative"));
}

// How much a pass is worth.
std::string evidence(const Report& report, const Checkpoint& checkpoint) {
  std::string text;
  const std::uint64_t read = checkpoint.coverage().bytes_read;
  if (report.status(checkpoint) == Status::pass && read > 0) {
    const double share = static_cast<double>(checkpoint.bytes_checksummed) / static_cast<double>(read);
    text = share >= 1     ? ", proven by checksums"
           : share < 0.01 ? ", judged by values alone"
                          : fmt::format(", {:.0f}% proven by checksums and the rest judged by values alone",
                                        std::floor(100 * share));
  }
  if (report.is_recursive) return text;
  return text + unchecked_alternatives(checkpoint.inventory.count(FileKind::alternative));
}

std::string reading_of(const Checkpoint& checkpoint) {
  const Coverage coverage = checkpoint.coverage();
  std::vector<std::string> parts{fmt::format("{} of {} read ({})", with_commas(coverage.read),
                                             counted(checkpoint.tensors.size(), "tensor"),
                                             byte_size(coverage.bytes_read))};
  add_if_any(parts, coverage.tied, "tied");
  add_if_any(parts, coverage.unselected, "not selected");
  add_if_any(parts, coverage.lost, "lost");
  add_if_any(parts, coverage.placeholders, "saved without data");
  add_if_any(parts, coverage.unchecked, "could not be checked");
  return joined(parts, ", ");
}

// The folder that all the files lie in, such as a Hub cache's snapshot, with its slash.
std::string common_folder(const Inventory::Entries& entries) {
  const std::string& first = entries.begin()->first;
  const auto end = std::ranges::mismatch(first, entries.rbegin()->first).in1;
  return first.substr(0, std::string_view(first.begin(), end).rfind('/') + 1);
}

void write_inventory(const Inventory& inventory, bool verbose, Screen& screen) {
  constexpr std::size_t shown_parts = 12;
  if (inventory.count(FileKind::part) == 0) return;
  const std::string folder = common_folder(inventory.entries());
  std::vector<std::string> parts;
  for (const auto& [path, entry] : inventory.entries()) {
    if (entry.kind == FileKind::part && (verbose || parts.size() < shown_parts))
      parts.push_back(path.substr(folder.size()));
  }
  add_if_any(parts, inventory.count(FileKind::part) - parts.size(), "more");
  const std::size_t unrelated = inventory.count(FileKind::unrelated);
  screen.paragraph(fmt::format("parts{}: {}{}", folder.empty() ? "" : " in " + folder, joined(parts, ", "),
                               unrelated > 0 ? fmt::format("; {} ignored", counted(unrelated, "unrelated file")) : ""),
                   2);
}

void write_rule_coverage(const Report& report, const Checkpoint& checkpoint, Screen& screen) {
  std::vector<std::string> undefined;
  std::vector<std::string> unmatched;
  for (const RuleCoverage& rule : checkpoint.rule_coverage) {
    if (rule.not_evaluated > 0)
      undefined.push_back(fmt::format("{} on {}", rule.rule, counted(rule.not_evaluated, "tensor")));
    if (rule.is_users && rule.evaluated + rule.not_evaluated == 0) unmatched.push_back(rule.rule);
  }
  if (!undefined.empty() && !report.headers_only) {
    screen.paragraph("not evaluated, for lack of a metric or of peers: " + joined(undefined, ", "), 2);
  }
  if (!unmatched.empty()) screen.paragraph("matched no tensor: " + joined(unmatched, ", "), 2, Colour::yellow);
  if (checkpoint.findings_ignored > 0)
    screen.paragraph(counted(checkpoint.findings_ignored, "finding") + " ignored by the config or the baseline", 2);
}

void write_document_coverage(const Checkpoint& checkpoint, Screen& screen) {
  for (const auto& [file, is_checked, what] : checkpoint.document_coverage) {
    std::string_view name = file;
    if (name.starts_with(checkpoint.target)) name.remove_prefix(checkpoint.target.size());
    if (name.starts_with('/')) name.remove_prefix(1);
    screen.paragraph(
        fmt::format("{}{}{}: {}", name, name.empty() ? "" : ", ", is_checked ? "checked" : "not checked", what), 2);
  }
}

// Such as "weak_heads 0 to 3".
std::string range_of(const Checkpoint& checkpoint, const std::vector<Metric>& metrics, std::size_t metric) {
  double low = NAN, high = NAN;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (tensor.metrics.empty()) continue;
    low = std::fmin(low, tensor.metrics[metric]);
    high = std::fmax(high, tensor.metrics[metric]);
  }
  if (std::isnan(low)) return metrics[metric].name + " undefined";
  return fmt::format("{} {}{}", metrics[metric].name, cell(low), low < high ? " to " + cell(high) : "");
}

void write_detector_coverage(const Report& report, const Checkpoint& checkpoint, Screen& screen) {
  for (const auto& [detector, matched, measured, has_failed] : checkpoint.detector_coverage) {
    std::vector<std::string> ranges;
    for (std::size_t i = 0; i < report.tensor_metrics.size() && measured > 0; ++i) {
      if (report.tensor_metrics[i].analyzer == detector)
        ranges.push_back(range_of(checkpoint, report.tensor_metrics, i));
    }
    screen.paragraph(
        fmt::format("{} measured {} of {}{}{}{}", detector, with_commas(measured), counted(matched, "matching tensor"),
                    has_failed ? ", and then failed" : "", ranges.empty() ? "" : ": ", joined(ranges, ", ")),
        2);
  }
}

void write_schemes(const Checkpoint& checkpoint, Screen& screen) {
  std::map<std::string_view, std::size_t> counts;
  std::set<std::string_view> not_decoded;
  for (const Tensor& weight : checkpoint.derived) {
    ++counts[weight.scheme];
    if (weight.state == TensorState::undecodable) not_decoded.insert(*weight.note);
  }
  if (counts.empty()) return;
  std::vector<std::string> parts;
  for (const auto& [scheme, count] : counts) parts.push_back(counted(count, std::string(scheme) + " weight"));
  const auto decoded = std::ranges::count(checkpoint.derived, TensorState::read, &Tensor::state);
  screen.paragraph(fmt::format("{}; {} judged by their decoded values. Tables show the stored codes and scales, which "
                               "Global leaves out",
                               joined(parts, ", "), with_commas(decoded)),
                   2);
  for (const std::string_view reason : not_decoded)
    screen.paragraph(fmt::format("not decodable: {}", reason), 2, Colour::yellow);
}

void write_coverage(const Report& report, const Checkpoint& checkpoint, bool verbose, Screen& screen) {
  screen.heading("Coverage");
  screen.paragraph(
      fmt::format("{}, {} in {}, {}", checkpoint.format, byte_size(checkpoint.size_bytes()),
                  counted(checkpoint.file_sizes.size(), "file"), counted(checkpoint.parameter_count(), "parameter")),
      2);
  write_inventory(checkpoint.inventory, verbose, screen);
  screen.paragraph(reading_of(checkpoint), 2);
  if (!report.headers_only) {
    screen.paragraph(checkpoint.bytes_checksummed > 0
                         ? byte_size(checkpoint.bytes_checksummed) + " proven unchanged by checksums"
                         : "nothing proven by checksums; only a seal, a manifest or a SHA-256 can show a small change",
                     2);
  }
  if (!checkpoint.proven_files.empty())
    screen.paragraph("SHA-256 verified for " + counted(checkpoint.proven_files.size(), "file"), 2);
  if (!checkpoint.seals.empty()) screen.paragraph("held against " + listed(checkpoint.seals), 2);
  write_document_coverage(checkpoint, screen);
  write_schemes(checkpoint, screen);
  write_detector_coverage(report, checkpoint, screen);
  write_rule_coverage(report, checkpoint, screen);
  const std::size_t shown = verbose ? checkpoint.left_out.size() : std::min(shown_left_out, checkpoint.left_out.size());
  for (std::size_t i = 0; i < shown; ++i) {
    screen.paragraph(fmt::format("left out: {} ({})", checkpoint.left_out[i].path, checkpoint.left_out[i].reason), 2);
  }
  if (shown < checkpoint.left_out.size()) {
    screen.paragraph(fmt::format("left out: {} more (--verbose lists them)", checkpoint.left_out.size() - shown), 2);
  }
}

void write_metadata(const Checkpoint& checkpoint, bool verbose, Screen& screen) {
  std::vector<std::string> parts;
  for (const MetadataEntry& entry : checkpoint.metadata) {
    if (!verbose && (parts.size() == shown_entries || entry.json.size() > shown_value_bytes)) continue;
    parts.push_back(fmt::format("{}={}", entry.key, json_as_text(entry.json)));
  }
  if (parts.size() < checkpoint.metadata.size())
    parts.push_back(fmt::format("{} more with --verbose", checkpoint.metadata.size() - parts.size()));
  if (parts.empty()) return;
  screen.heading("Metadata");
  screen.paragraph(joined(parts, ", "), 2);
}

Row header(std::initializer_list<const char*> titles, const std::vector<Metric>& metrics) {
  Row row;
  for (const char* title : titles) row.emplace_back(title, Colour::dim);
  for (const Metric& metric : metrics) {
    if (metric.has(LENS_METRIC_HEADLINE)) row.emplace_back(metric.name, Colour::dim);
  }
  return row;
}

Row with_headlines(Row row, const std::vector<Metric>& metrics, const std::vector<double>& values) {
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    if (metrics[i].has(LENS_METRIC_HEADLINE)) row.emplace_back(cell(values.empty() ? NAN : values[i]));
  }
  return row;
}

void write_groups(const Report& report, const Checkpoint& checkpoint, bool by_component, Screen& screen) {
  const std::vector<Metric>& metrics = report.summary_metrics;
  const auto field = by_component ? &Tensor::component : &Tensor::bucket;
  const auto& groups = by_component ? checkpoint.components : checkpoint.buckets;
  std::vector<Row> rows{header({"", "tensors", "values"}, metrics)};
  for (const std::string_view name : by_component ? std::span<const std::string_view>(component_names) : bucket_names) {
    const auto group = groups.find(name);
    if (group == groups.end()) continue;
    std::uint64_t values = 0;
    for (const Tensor& tensor : checkpoint.tensors)
      values += tensor.*field == name && !tensor.is_alias() ? tensor.element_count : 0;
    rows.push_back(with_headlines({name, with_commas(count_tensors(checkpoint, field, name)), with_commas(values)},
                                  metrics, group->second));
  }
  screen.heading(by_component ? "Components" : "Buckets");
  screen.table(rows, "lr");
}

void write_global(const Report& report, const Checkpoint& checkpoint, Screen& screen) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < checkpoint.global.size(); ++i) {
    if (std::isnan(checkpoint.global[i])) continue;
    parts.push_back(fmt::format("{}={}", report.summary_metrics[i].name, rounded_number(checkpoint.global[i])));
  }
  if (parts.empty()) return;
  screen.heading("Global");
  screen.paragraph(joined(parts, ", "), 2);
}

void write_tensors(const Report& report, const Checkpoint& checkpoint, Screen& screen) {
  const std::vector<Metric>& metrics = report.tensor_metrics;
  std::vector<Row> rows{header({"name", "dtype", "shape", "bucket"}, metrics)};
  for (const Tensor& tensor : checkpoint.tensors) {
    if (!tensor.selected) continue;
    rows.push_back(with_headlines(
        {tensor.name, std::string_view(tensor.dtype_name), bracketed(tensor.shape), std::string_view(tensor.bucket)},
        metrics, tensor.metrics.values()));
  }
  screen.heading("Tensors");
  screen.table(rows, "llllr");
}

void write_checkpoint(const Report& report, const Checkpoint& checkpoint, const Detail& detail, Screen& screen) {
  screen.line({status_word(report.status(checkpoint)),
               "  ",
               {checkpoint.target, Colour::bold},
               ": ",
               outcome_of(report, checkpoint)});
  write_findings(checkpoint.findings, detail.verbose ? Folding{} : Folding{5, 8}, screen);
  if (checkpoint.tensors.empty() || detail.quiet) return;
  write_coverage(report, checkpoint, detail.verbose, screen);
  write_metadata(checkpoint, detail.verbose, screen);
  if (checkpoint.coverage().read > 0) {
    write_groups(report, checkpoint, false, screen);
    if (detail.verbose) write_groups(report, checkpoint, true, screen);
    write_global(report, checkpoint, screen);
  }
  if (detail.tensors) write_tensors(report, checkpoint, screen);
}

// A fault that lasts through a run of checkpoints is shown where it first appears.
void write_new_findings(const Report& report, bool verbose, Screen& screen) {
  std::set<std::string> seen;
  std::size_t repeats = 0;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    std::vector<Finding> fresh;
    std::vector<std::string> causes;
    for (const Finding& finding : checkpoint.findings) {
      causes.push_back(
          joined(std::array{finding.rule, finding.tensors.empty() ? finding.file : joined(finding.tensors, " ")}, " "));
      if (verbose || report.checkpoints.size() <= 2 || !seen.contains(causes.back())) fresh.push_back(finding);
    }
    seen.insert(causes.begin(), causes.end());
    repeats += checkpoint.findings.size() - fresh.size();
    if (!fresh.empty() && report.checkpoints.size() > 1) screen.heading("In " + checkpoint.target);
    // A command's own text follows, and has the details.
    write_findings(fresh, verbose ? Folding{} : Folding{3, 3}, screen);
  }
  if (repeats == 0) return;
  screen.line();
  screen.paragraph(counted(repeats, "later finding") + " of the same rules and tensors (--verbose shows them)", 0,
                   Colour::dim);
}

// One's own rules, where they did not do what they were written for.
void write_idle_rules(const Report& report, Screen& screen) {
  std::size_t ignored = 0;
  std::map<std::string, std::size_t> evaluated;
  for (const Checkpoint& checkpoint : report.checkpoints) {
    ignored += checkpoint.findings_ignored;
    for (const RuleCoverage& rule : checkpoint.rule_coverage) {
      if (rule.is_added) evaluated[rule.rule] += rule.evaluated;
    }
  }
  std::vector<std::string> idle;
  for (const auto& [rule, count] : evaluated) {
    if (count == 0) idle.push_back(rule);
  }
  if (!idle.empty() || ignored > 0) screen.line();
  if (!idle.empty())
    screen.paragraph("not evaluated on any tensor by this command: " + joined(idle, ", "), 0, Colour::yellow);
  if (ignored > 0) screen.paragraph(counted(ignored, "finding") + " ignored by the config or the baseline", 0);
}

void write_command(const Report& report, const Detail& detail, Screen& screen) {
  const std::string verdict = report.body != nullptr ? report.body->verdict() : "the command could not finish";
  std::size_t alternatives = 0;
  for (const Checkpoint& checkpoint : report.checkpoints)
    alternatives += checkpoint.inventory.count(FileKind::alternative);
  if (!verdict.empty() || report.status() != Status::pass)
    screen.line(
        {status_word(report.status()), verdict.empty() ? "" : "  " + verdict + unchecked_alternatives(alternatives)});
  write_new_findings(report, detail.verbose, screen);
  if (detail.quiet) return;
  if (report.body != nullptr) report.body->write_text(screen);
  write_idle_rules(report, screen);
}

}  // namespace

Span status_word(Status status) {
  if (status == Status::pass) return {"PASS", Colour::green};
  return status == Status::fail ? Span{"FAIL", Colour::red} : Span{"INCOMPLETE", Colour::yellow};
}

std::string outcome_of(const Report& report, const Checkpoint& checkpoint) {
  if (checkpoint.is_unopened) return "could not be checked";
  return outcome(report, checkpoint) + evidence(report, checkpoint) +
         (checkpoint.written_seal.empty() ? "" : "; sealed");
}

bool is_summed_up(const Report& report, const Detail& detail) {
  const bool is_many = report.is_recursive || report.checkpoints.size() + report.failures.size() > shown_checkpoints;
  return is_many && !detail.verbose && !detail.tensors;
}

void write_terminal(const Report& report, const Detail& detail, Screen& screen) {
  if (report.command != analyze_command_id) return write_command(report, detail, screen);
  const std::size_t targets = report.checkpoints.size() + report.failures.size();
  if (is_summed_up(report, detail)) return write_store(report, screen);
  if (targets > 1) {
    const auto passed = std::ranges::count_if(
        report.checkpoints, [&](const Checkpoint& checkpoint) { return report.status(checkpoint) == Status::pass; });
    screen.line({status_word(report.status()), fmt::format("  {} of {} checkpoints pass", passed, targets)});
    std::vector<Row> rows;
    for (const Checkpoint& checkpoint : report.checkpoints) {
      rows.push_back({status_word(report.status(checkpoint)), checkpoint.target, outcome_of(report, checkpoint)});
    }
    for (const Error& failure : report.failures) rows.push_back({status_word(Status::incomplete), failure.what()});
    screen.table(rows, "l");
  }
  for (const Checkpoint& checkpoint : report.checkpoints) {
    if (targets > 1 && detail.quiet && checkpoint.findings.empty()) continue;
    if (targets > 1) screen.line();
    write_checkpoint(report, checkpoint, detail, screen);
  }
}

}  // namespace lens::core
