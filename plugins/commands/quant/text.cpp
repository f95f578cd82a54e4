#include <fmt/core.h>

#include <algorithm>
#include <set>

#include <lens/text.hpp>

#include "lib/folding/fold.hpp"
#include "lib/tables/titles.hpp"
#include "output.hpp"
#include "totals.hpp"

namespace lens::quant {
namespace {

constexpr std::size_t shown_patterns = 6;
constexpr std::size_t shown_changes = 4;
constexpr std::size_t shown_tensors = 5;
constexpr std::size_t shown_layers = 3;
constexpr std::size_t shown_notes = 4;
constexpr std::size_t max_shown_name_bytes = 100;

std::string fixed(std::optional<double> value, int decimals, std::string_view unit = "") {
  return value ? fmt::format("{:.{}f}{}", *value, decimals, unit) : "-";
}

std::string sqnr_of(const pair_stats::Sums& sums) {
  return sums.count > 0 && sums.difference_squares == 0 ? "exact" : fixed(sums.sqnr_db(), 2, " dB");
}

std::vector<std::string> first_few(std::vector<std::string> items, std::size_t limit) {
  if (items.size() <= limit) return items;
  const std::size_t rest = items.size() - limit;
  items.resize(limit);
  items.push_back(fmt::format("and {} more", rest));
  return items;
}

std::string change_of(const Entry& entry) {
  if (!entry.is_paired()) return (entry.base ? entry.base : entry.other)->type();
  if (entry.status == Status::kept) return entry.base->type();
  return entry.base->type() + " to " + entry.other->type();
}

// Globs cannot say "layers 1 to 30", so folded names take their place where those are fewer.
std::vector<std::string> description_of(const std::vector<std::string>& patterns,
                                        const std::vector<std::string>& names) {
  if (patterns.size() <= shown_patterns) return patterns;
  std::vector<std::string> lines;
  for (folding::Folded& line : folding::fold(names)) lines.push_back(std::move(line.text));
  return lines.size() < patterns.size() ? lines : patterns;
}

void write_class(const Outcome& outcome, Status status, bool lists_all, Screen& screen) {
  std::vector<std::string> names;
  std::set<std::string> changes;
  for (const Entry& entry : outcome.entries) {
    if (entry.status != status) continue;
    names.push_back(entry.name());
    changes.insert(change_of(entry));
  }
  if (names.empty()) return;
  const std::string kinds = joined(first_few({changes.begin(), changes.end()}, lists_all ? SIZE_MAX : shown_changes));
  screen.line({{fmt::format("{:<10}", name_of(status)), LENS_BOLD}, counted(names.size(), "tensor"), ": ", kinds});
  const std::vector<std::string> lines = description_of(outcome.patterns.at(static_cast<std::size_t>(status)), names);
  for (const std::string& line : first_few(lines, lists_all ? SIZE_MAX : shown_patterns + 1)) {
    screen.line({"  ", {lists_all ? line : shortened(line, max_shown_name_bytes), LENS_BLUE}});
  }
}

void write_components(const Outcome& outcome, Screen& screen) {
  std::vector<Row> rows{
      tables::titles({"", "quantized", "base", "now", "ratio", "bits", outcome.is_headers_only ? "" : "SQNR"})};
  const auto add = [&](const Span& name, const Totals& totals) {
    rows.push_back({name, screen.count(totals.quantized) + " of " + screen.count(totals.tensors),
                    screen.bytes(totals.base_bytes), screen.bytes(totals.bytes),
                    fixed(totals.compression_ratio(), 2, "x"), fixed(totals.bits_per_weight(), 2),
                    outcome.is_headers_only ? "" : sqnr_of(totals.sums)});
  };
  for (const auto& [component, totals] : totals_by_component(outcome.entries)) add(component, totals);
  add({"all", LENS_BOLD}, total_of(outcome.entries));
  screen.heading("Components");
  screen.table(rows, "lr");
}

void write_worst(const Outcome& outcome, bool lists_all, Screen& screen) {
  std::vector<const Entry*> worst;
  for (const Entry& entry : outcome.entries) {
    if (entry.sqnr_db()) worst.push_back(&entry);
  }
  if (worst.empty()) return;
  std::ranges::stable_sort(worst, {}, [](const Entry* entry) { return entry->sqnr_db().value(); });
  if (!lists_all) worst.resize(std::min(worst.size(), shown_tensors));
  std::vector<Row> rows{tables::titles({"", "", "SQNR", "max error", "cosine"})};
  for (const Entry* entry : worst) {
    const pair_stats::Result& result = entry->result.value();
    rows.push_back({shortened(entry->name(), max_shown_name_bytes), entry->other.value().type(), sqnr_of(result.sums),
                    screen.number(static_cast<double>(result.max_abs_diff)), fixed(result.sums.cosine(), 5)});
  }
  screen.heading(lists_all ? "Tensors that changed, the worst first" : "Worst tensors");
  screen.table(rows, "llr");
}

void write_layers(const Outcome& outcome, bool lists_all, Screen& screen) {
  const auto layers = layers_by_sqnr(outcome.entries);
  if (layers.size() < 2) return;
  std::vector<std::string> parts;
  for (const auto& [name, sqnr] : layers) {
    if (lists_all || parts.size() < shown_layers)
      parts.push_back(shortened(name, max_shown_name_bytes) + " " + fixed(sqnr, 2, " dB"));
  }
  screen.heading("Worst layers");
  screen.paragraph(joined(parts) + "; the best has " + fixed(layers.back().second, 2, " dB"));
}

std::vector<std::string> remarks_on(const Entry& entry) {
  std::vector<std::string> remarks;
  if (entry.base && entry.base->is_undecodable) remarks.push_back("not decodable in the base: " + entry.base->note);
  if (!entry.tied_to.empty()) remarks.push_back("omitted as a copy of " + entry.tied_to);
  if (!entry.other || entry.other->is_lost) return remarks;
  const Operand& other = *entry.other;
  if (!other.note.empty())
    remarks.push_back(other.type() + (other.is_undecodable ? ", not decodable: " : ": ") + other.note);
  if (entry.has_unknown_scheme()) remarks.push_back(other.type() + " of an unknown scheme, not compared");
  if (entry.fit != Fit::same && entry.fit != Fit::none && !other.is_undecodable)
    remarks.push_back(fmt::format("{} against the base, which is allowed for", name_of(entry.fit)));
  return remarks;
}

void write_notes(const Outcome& outcome, bool lists_all, Screen& screen) {
  std::map<std::string, std::uint64_t> counts;
  for (const Entry& entry : outcome.entries) {
    for (const std::string& remark : remarks_on(entry)) ++counts[remark];
  }
  std::vector<std::string> notes;
  if (outcome.rescaling == Rescaling::declared || outcome.rescaling == Rescaling::inferred) {
    notes.emplace_back(
        "AWQ and SmoothQuant move factors between norms and weights, so a low SQNR here need not be damage. "
        "`lens logits` measures what is lost.");
  }
  for (const auto& [remark, count] : counts) notes.push_back(counted(count, "tensor") + ": " + remark);
  if (notes.empty()) return;
  screen.heading("Notes");
  for (const std::string& note : first_few(notes, lists_all ? SIZE_MAX : shown_notes)) screen.paragraph(note);
}

}  // namespace

std::string verdict_of(const Outcome& outcome) {
  const Totals all = total_of(outcome.entries);
  const Totals quantized = total_of(outcome.entries, Status::quantized);
  std::string text = fmt::format("{} of {} quantized", quantized.tensors, counted(all.tensors, "tensor"));
  if (const auto bits = quantized.bits_per_weight()) text += fmt::format(" to {:.2f} bits", *bits);
  if (const auto sqnr = quantized.sums.sqnr_db()) text += fmt::format(", at an SQNR of {:.2f} dB", *sqnr);
  if (const auto ratio = all.compression_ratio()) text += fmt::format("; compression {:.2f}x", *ratio);
  if (outcome.is_headers_only) return text + "; no values were read";
  const auto unread = std::ranges::count_if(outcome.entries, [](const Entry& e) { return e.other && !e.result; });
  return unread == 0 ? text : fmt::format("{}; {} not compared", text, unread);
}

void write_text(const Outcome& outcome, bool lists_all, Screen& screen) {
  if (outcome.entries.empty()) return;
  screen.line();
  for (std::size_t status = 0; status < status_names.size(); ++status)
    write_class(outcome, static_cast<Status>(status), lists_all, screen);
  write_components(outcome, screen);
  write_worst(outcome, lists_all, screen);
  write_layers(outcome, lists_all, screen);
  write_notes(outcome, lists_all, screen);
}

}  // namespace lens::quant
