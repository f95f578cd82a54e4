#include <fmt/core.h>

#include <algorithm>
#include <map>

#include <lens/text.hpp>

#include "lib/folding/fold.hpp"
#include "lib/tables/titles.hpp"
#include "output.hpp"

namespace lens::diff {
namespace {

using folding::family_of;
using folding::Folded;

constexpr std::size_t max_changes = 6;
constexpr std::size_t max_listed = 4;

// In the order of `Cause`.
constexpr std::array<const char*, cause_names.size()> advice{
    "Each value is the other side's, rounded to the nearest. To lose nothing, load and save in the original dtype.",
    "PyTorch stores a linear layer as [out, in]; Flax, Keras and GPT-2's Conv1D as [in, out]. Add or remove a "
    "transpose in the converter. If both layouts are intended, describe them under `diff: transforms:`.",
    "Rotary embeddings pair neighbouring rows of a head (Meta, GGUF) or its two halves (Hugging Face). In the wrong "
    "order a model loads, and attends wrongly. Permute the query and key weights for the code that will run them.",
    "Some models, such as Gemma, store a norm's scale as its distance from 1. Add or subtract the constant once, to "
    "suit the code that will run the weights.",
    "A factor such as sqrt(width), 1/sqrt(head size) or LoRA's alpha/rank is folded into one side only. Apply it "
    "either in the weights or in the code.",
    "A loader finds tensors by name, so it will miss these. If the names are intended, map them under `diff: rename:`.",
    "Tensors of one shape can change places and still load. Fix the converter's table of names. If the order is "
    "intended, map the names under `diff: rename:`.",
    "Each tensor-parallel rank holds a piece of every part of a fused matrix, so joining the ranks' files end to end "
    "leaves the parts interleaved. Split each rank's piece into its parts first, and join part by part.",
    "Call merge_and_unload() and save the model that it returns. Check that the adapter was loaded: PEFT only warns of "
    "names that it does not find.",
    "The model that was loaded had this adapter merged already. Merge once, from the original base.",
    "The scale is lora_alpha / r, or lora_alpha / sqrt(r) with use_rslora. Merge with the adapter's own config. If the "
    "merge had a weight on purpose, give it as --adapter-scale.",
    "The tool that merged it does not know DoRA. Merge with PEFT.",
    "GPT-2's Conv1D stores [in, out], and Linear [out, in]. Check fan_in_fan_out in the tool that merged it.",
    "Check the adapter's step and the base's revision against those that the merge was made from.",
    "Check the base's revision, and whether it was the instruction-tuned or a quantized one. If only tensors with a "
    "pair differ, the adapter may be from another step.",
    "Load the base in the dtype that it is stored in, or in the one that the merge is saved in.",
};

std::string tensors(std::size_t count) { return counted(count, "tensor"); }

std::string type_of(const Operand& operand) {
  return operand.is_lost ? "lost" : operand.dtype_name + " " + bracketed(operand.shape);
}

std::string text_of_limit(const Tolerance& tolerance) {
  if (!tolerance.limit) return "";
  return fmt::format(", relative L2 {}{}", tolerance.limit->rel_l2,
                     tolerance.limit->allows_rounding ? " or rounding to half precision" : "");
}

// NaN and infinity come first, then whatever was zero in the base.
std::pair<bool, double> size_of_change(const Entry* entry) {
  const pair_stats::Result& result = *entry->result;
  return {!std::isfinite(result.worst.base.real - result.worst.other.real),
          result.sums.rel_l2().value_or(std::numeric_limits<double>::infinity())};
}

class Page {
 public:
  Page(const Outcome& outcome, bool is_verbose, Screen& screen)
      : outcome_(outcome), is_verbose_(is_verbose), screen_(screen) {}

  void write() {
    write_summary();
    write_changes();
    for (std::size_t i = 0; i < cause_names.size(); ++i) write_cause(static_cast<Cause>(i));
    write_structure();
    // Rounding is the same everywhere.
    const auto is_uneven = [](const Entry& entry) { return entry.differs() && !entry.has_cause(Cause::cast); };
    if (std::ranges::any_of(outcome_.entries, is_uneven)) write_heat_map(outcome_, screen_);
  }

 private:
  using Note = std::string (*)(const Entry&);

  void write_summary() {
    const Total total = total_of(outcome_.entries);
    const auto line = [&](const char* label, const Span& text) {
      screen_.line({{fmt::format("  {:<11}", label), LENS_DIM}, text});
    };
    screen_.heading("Comparison");
    line("base", outcome_.base_name);
    if (outcome_.merge) line("adapter", outcome_.merge->adapter_name);
    line("other", outcome_.other_name);
    line("tensors", counts_of(total));
    if (outcome_.is_headers_only) {
      line("values", {"none were read; only names, shapes and dtypes were compared", LENS_YELLOW});
    } else if (total.count(Status::close) + total.count(Status::changed) > 0) {
      line("values",
           fmt::format("{} mismatching; relative L2 {}, largest difference {}", screen_.count(total.mismatch_count),
                       number(total.sums.rel_l2()), number(total.max_abs_diff)));
      if (const auto share = kept_share(outcome_.where([](const Entry&) { return true; })))
        line("update", fmt::format("{:.0f}% of it is left after rounding", 100 * *share));
      line("tolerance", fmt::format("{}atol {}, rtol {}{}{}",
                                    outcome_.merge ? "rounding where the adapter has a pair; elsewhere " : "",
                                    outcome_.tolerance.atol, outcome_.tolerance.rtol, text_of_limit(outcome_.tolerance),
                                    outcome_.has_own_tolerances ? ", and the config's own for some tensors" : ""));
    }
    if (outcome_.merge && !outcome_.merge->unloaded.empty()) {
      const std::vector<std::string>& names = outcome_.merge->unloaded;
      screen_.paragraph("Not compared, since the merged model's class does not load them from the base: " +
                        listed(names, is_verbose_ ? names.size() : max_listed));
    }
    for (const ConfigDifference& config : outcome_.configs) {
      if (config.undecided.empty()) continue;
      if (config.undecided.front() == all_keys) {
        screen_.paragraph(fmt::format("Not compared: the settings in {}, which only one side has", config.name));
        continue;
      }
      screen_.paragraph(fmt::format("Not compared in {}, since only one side sets them: {}", config.name,
                                    listed(config.undecided, is_verbose_ ? config.undecided.size() : max_listed)));
    }
  }

  [[nodiscard]] std::string counts_of(const Total& total) const {
    std::string text;
    for (std::size_t i = 0; i < status_names.size(); ++i) {
      if (total.counts[i] == 0) continue;
      const std::string_view label =
          static_cast<Status>(i) == Status::not_compared ? "not compared by value" : status_names[i];
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", screen_.count(total.counts[i]), label);
    }
    return text.empty() ? "none" : text;
  }

  void write_changes() {
    Group changes = outcome_.where(unexplained(Status::changed));
    if (changes.empty()) return;
    std::ranges::stable_sort(changes, std::greater{}, size_of_change);
    const std::size_t count = changes.size();
    if (!is_verbose_) keep_a_variety(changes);

    screen_.heading(changes.size() < count ? "Largest changes, one of each kind first" : "Largest changes");
    std::vector<Row> rows{tables::titles({"tensor", "rel L2", "mismatch", "worst at", "base", "other"})};
    for (const Entry* entry : changes) rows.push_back(row_of_change(*entry));
    screen_.table(rows, "lrrlr");
    write_more(count - changes.size());
  }

  // So that the layers of one kind of tensor do not crowd out all other kinds.
  static void keep_a_variety(Group& sorted) {
    if (sorted.size() <= max_changes) return;
    std::set<std::string> seen;
    Group leaders;
    Group followers;
    for (const Entry* entry : sorted)
      (seen.insert(family_of(entry->name())).second ? leaders : followers).push_back(entry);
    sorted = std::move(leaders);
    sorted.insert(sorted.end(), followers.begin(), followers.end());
    sorted.resize(max_changes);
  }

  [[nodiscard]] Row row_of_change(const Entry& entry) const {
    const pair_stats::Result& result = *entry.result;
    // Only the tensor as a whole is beyond the tolerance.
    if (result.mismatch_count == 0) return {entry.name(), number(result.sums.rel_l2()), "0", "-", "-", "-"};
    const double share = static_cast<double>(result.mismatch_count) / static_cast<double>(result.element_count);
    // Rounded down, so that 100% means every element.
    const std::string mismatches =
        share < 0.01 ? screen_.count(result.mismatch_count) : fmt::format("{}%", std::floor(1000 * share) / 10);
    const auto [base, other] = values_of(result.worst);
    return {entry.name(), number(result.sums.rel_l2()),
            mismatches,   bracketed(coordinates(result.worst.index, entry.base->shape)),
            base,         other};
  }

  // Short, unless that would hide the difference.
  [[nodiscard]] std::pair<std::string, std::string> values_of(const pair_stats::Mismatch& mismatch) const {
    const auto brief = [&](const pair_stats::Value& value) {
      const bool is_real = traits(value.dtype).kind == Kind::floating && std::isfinite(value.real);
      return is_real ? screen_.number(static_cast<double>(value.real)) : value.text();
    };
    if (brief(mismatch.base) != brief(mismatch.other)) return {brief(mismatch.base), brief(mismatch.other)};
    return {mismatch.base.text(), mismatch.other.text()};
  }

  void write_cause(Cause cause) {
    const Group group = outcome_.where([&](const Entry& entry) { return entry.has_cause(cause); });
    if (group.empty()) return;
    const bool is_close = std::ranges::all_of(group, [](const Entry* entry) { return entry->status == Status::close; });
    const char* const excuse = is_close                           ? ", within the tolerance"
                               : outcome_.allowed.contains(cause) ? ", allowed"
                                                                  : "";
    screen_.heading(fmt::format("Explained as {}: {}{}", name_of(cause), tensors(group.size()), excuse));
    const bool is_summarized = cause == Cause::cast && !is_verbose_ && group.size() > max_listed;
    is_summarized ? write_counts(group, describe_explanation) : write_list(group, describe_explanation);
    if (*excuse == '\0') screen_.paragraph(advice.at(static_cast<std::size_t>(cause)));
  }

  void write_structure() {
    const auto those = [&](Status status) { return outcome_.where(unexplained(status)); };
    const Note both = [](const Entry& entry) { return type_of(*entry.base) + " became " + type_of(*entry.other); };
    write_section("Reshaped", those(Status::reshaped), both);
    write_unpaired("Only in the base", those(Status::removed), [](const Entry& e) { return type_of(*e.base); });
    write_unpaired("Only in the other", those(Status::added), [](const Entry& e) { return type_of(*e.other); });
    if (outcome_.is_headers_only) {
      write_section("In another dtype", outcome_.where([](const Entry& e) { return e.changes_dtype(); }),
                    [](const Entry& e) { return e.base->dtype_name + " became " + e.other->dtype_name; });
    } else {
      write_section("Not compared", those(Status::not_compared), [](const Entry& e) { return e.obstacle; });
    }
  }

  // Their finding lists them already, so this adds something only if they fold.
  void write_unpaired(std::string_view title, const Group& group, Note note) {
    std::set<std::string> families;
    for (const Entry* entry : group) families.insert(family_of(entry->name()));
    if (is_verbose_ || families.size() < group.size()) write_section(title, group, note);
  }

  void write_section(std::string_view title, const Group& group, Note note) {
    if (group.empty()) return;
    screen_.heading(fmt::format("{}: {}", title, tensors(group.size())));
    write_list(group, note);
  }

  void write_counts(const Group& group, Note note) {
    std::map<std::string, std::size_t> counts;
    for (const Entry* entry : group) ++counts[note(*entry)];
    for (const auto& [text, count] : counts) screen_.paragraph(tensors(count) + " " + text);
  }

  // Names fold together only if they have the same note.
  void write_list(const Group& group, Note note) {
    std::map<std::string, std::vector<std::string>> names;
    for (const Entry* entry : group) names[note(*entry)].push_back(entry->name());
    std::vector<std::pair<Folded, std::string>> lines;
    for (const auto& [text, alike] : names) {
      if (is_verbose_) {
        for (const std::string& name : alike) lines.emplace_back(Folded{name, 1}, text);
      } else {
        for (const Folded& folded : folding::fold(alike)) lines.emplace_back(folded, text);
      }
    }
    std::ranges::sort(lines, folding::comes_before, &std::pair<Folded, std::string>::first);
    if (!is_verbose_ && lines.size() > max_listed + 1) lines.resize(max_listed);

    const bool is_note_shared = names.size() == 1 && lines.size() > 1 && !lines[0].second.empty();
    if (is_note_shared) screen_.paragraph(lines[0].second + ":");
    std::vector<Row> rows;
    std::size_t left = group.size();
    for (const auto& [folded, text] : lines) {
      rows.push_back(is_note_shared ? Row{"  " + folded.text} : Row{folded.text, text});
      left -= folded.count;
    }
    screen_.table(rows, "l");
    write_more(left);
  }

  void write_more(std::size_t count) {
    if (count > 0) screen_.line({{fmt::format("  and {} more; --verbose lists them", screen_.count(count)), LENS_DIM}});
  }

  [[nodiscard]] std::string number(std::optional<double> value) const { return value ? screen_.number(*value) : "-"; }

  const Outcome& outcome_;
  bool is_verbose_;
  Screen& screen_;
};

std::string verdict_of_tensors(const Outcome& outcome) {
  const Total total = total_of(outcome.entries);
  const std::string all = tensors(total.tensor_count);
  const std::size_t differing = outcome.where([](const Entry& entry) { return entry.differs(); }).size();
  const std::size_t allowed = outcome.where([&](const Entry& e) { return e.differs() && outcome.allows(e); }).size();
  const std::size_t unread = total.count(Status::not_compared);

  std::string verdict = fmt::format("{} of {} {}", with_commas(differing), all, differing == 1 ? "differs" : "differ");
  if (outcome.is_headers_only) {
    const std::size_t retyped = outcome.where([](const Entry& entry) { return entry.changes_dtype(); }).size();
    return fmt::format("{} in name or shape, and {} in dtype; no values were read", verdict, with_commas(retyped));
  }
  if (allowed > 0)
    verdict += allowed == differing ? ", as allowed" : fmt::format(", {} as allowed", with_commas(allowed));
  if (unread > 0)
    return fmt::format("{}{} of {} could not be compared", differing > 0 ? verdict + "; " : "", with_commas(unread),
                       all);
  if (differing > 0) return outcome.merge && allowed == 0 ? verdict + " from the base plus the adapter" : verdict;
  if (total.tensor_count == 0) return "there are no tensors to compare";
  if (total.mismatch_count > 0) return all + " compared; they agree except for NaN, which matches nothing";
  if (outcome.merge) {
    const Group adapted = outcome.where([](const Entry& entry) { return !entry.is_plain(); });
    const double share = kept_share(adapted).value_or(1);
    const std::size_t unloaded = outcome.merge->unloaded.size();
    return fmt::format(
        "{} equal the base plus the adapter, which changes {} of them{}{}", all, with_commas(adapted.size()),
        unloaded > 0 ? fmt::format("; its class does not load {} of the base's", with_commas(unloaded)) : "",
        share < 0.9 ? fmt::format("; rounding kept {:.0f}% of the update", 100 * share) : "");
  }
  return all + (total.count(Status::close) > 0 ? " equal within the tolerance" : " identical");
}

}  // namespace

std::string verdict_of(const Outcome& outcome) {
  std::size_t changed = 0;
  for (const ConfigDifference& config : outcome.configs) changed += config.changes.size();
  return verdict_of_tensors(outcome) + (changed > 0 ? "; " + counted(changed, "setting") + " changed" : "");
}

void write_text(const Outcome& outcome, bool is_verbose, Screen& screen) { Page(outcome, is_verbose, screen).write(); }

}  // namespace lens::diff
