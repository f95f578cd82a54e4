#include <fmt/core.h>

#include <array>

#include <lens/text.hpp>

#include "lib/tables/titles.hpp"
#include "median.hpp"
#include "steps.hpp"

namespace lens::drift {
namespace {

// A pace that is worth pointing at. Whether it is a finding is up to the config.
constexpr double notable_pace = 6;
constexpr std::size_t max_sparkline = 32;
constexpr std::size_t max_left_out = 8;

std::string times(double factor) {
  return factor < 10    ? fmt::format("{:.1f}x", factor)
         : factor < 1e6 ? fmt::format("{:.0f}x", factor)
                        : fmt::format("{:.0e}x", factor);
}

bool is_fast(const Interval& interval) { return interval.model_jump.value_or(0) >= notable_pace; }

// In a long run, each mark is the largest of several values, so that no jump is lost. A dot stands for none.
std::string sparkline(const Series& values) {
  static constexpr std::array marks{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const double top = std::ranges::max(values).value_or(0);
  const std::size_t width = std::min(values.size(), max_sparkline);
  std::string line;
  for (std::size_t i = 0; i < width; ++i) {
    const std::size_t begin = i * values.size() / width, end = (i + 1) * values.size() / width;
    const std::optional<double> value = std::ranges::max(std::span(values).subspan(begin, end - begin));
    const double height = value && top > 0 ? std::fmin(*value / top, 1) : 0;
    line += value ? marks.at(std::lround(height * (marks.size() - 1))) : "·";
  }
  return line;
}

Span health_of(const Step& step) {
  if (step.error_count > 0) return {counted(step.error_count, "error"), LENS_RED};
  if (step.has_divergence_error) return {"after divergence", LENS_RED};
  if (step.is_incomparable) return {"not compared", LENS_YELLOW};
  return step.is_checked ? Span("no errors", LENS_GREEN) : Span("not checked", LENS_YELLOW);
}

// The tensor that accounts for most of the movement, if one does.
const Move* dominant_move(const Interval& interval) {
  constexpr std::size_t min_tensors = 8;
  constexpr double most = 0.8;
  if (interval.moves.size() < min_tensors) return nullptr;
  const auto found = std::ranges::find_if(interval.moves, [&](const Move& move) {
    return move.sums.difference_squares > most * interval.total.difference_squares;
  });
  return found == interval.moves.end() ? nullptr : &*found;
}

std::string notes_on(const Run& run, const Interval& interval) {
  std::string notes;
  const auto add = [&](const std::string& note) { notes += (notes.empty() ? "" : "; ") + note; };
  if (interval.moves.empty()) return "not compared";
  const auto still = static_cast<std::size_t>(std::ranges::count_if(interval.moves, &Move::is_still));
  const auto broken = interval.moves.size() - std::ranges::count_if(interval.moves, &Move::is_finite);
  if (interval.from + 1 != interval.to) add("since " + run.steps[interval.from].label);
  if (const auto loss = run.steps[interval.to].loss) add(fmt::format("loss {:.3g}", *loss));
  if (broken > 0) add(fmt::format("{} not finite", broken));
  if (still > 0) add(still == interval.moves.size() ? "the same weights" : fmt::format("{} unchanged", still));
  if (interval.unmatched_count > 0) add(fmt::format("{} added, removed or reshaped", interval.unmatched_count));
  if (const Move* move = dominant_move(interval); move != nullptr && broken == 0) add("mostly " + move->name);
  return notes;
}

void write_steps(const Run& run, Screen& screen) {
  std::vector<Row> rows{tables::titles({"checkpoint", "health", "moved", "pace", "tensors"})};
  const Step* healthy = run.last_healthy();
  const auto start_row = [&](const Step& step) -> Row {
    if (&step == healthy) return {{step.label, LENS_BOLD}, {"last healthy", LENS_GREEN}};
    return {step.label, health_of(step)};
  };
  rows.push_back(start_row(run.steps.front()));
  for (const Interval& interval : run.intervals) {
    Row& row = rows.emplace_back(start_row(run.steps[interval.to]));
    const std::uint32_t colour = is_fast(interval) ? LENS_YELLOW : LENS_PLAIN;
    row.emplace_back(percent(interval.total.rel_l2()), colour);
    row.emplace_back(interval.model_jump ? times(*interval.model_jump) : "-", colour);
    row.emplace_back(notes_on(run, interval));
  }
  for (const Step& step : run.steps) {
    if (!step.is_redundant) continue;
    Row& row = rows.emplace_back(start_row(step));
    row.insert(row.end(), {"-", "-"});
    row.emplace_back(step.same_step ? "the same step as " + run.steps[*step.same_step].label : "older than the newest");
  }
  screen.heading("Steps");
  screen.table(rows, "llrrl");
  screen.paragraph(
      {"moved: norm(change) / norm(weights) since the checkpoint before. pace: how far the typical tensor "
       "moved, against its earlier steps.",
       LENS_DIM});
}

Row series_row(const Run& run, const Span& title, const Series& values) {
  const auto largest = std::ranges::max_element(values);
  const Interval& peak = run.intervals[static_cast<std::size_t>(largest - values.begin())];
  return {title,
          {sparkline(values), LENS_BLUE},
          percent(median(known_of(values))),
          percent(*largest),
          largest->value_or(0) > 0 ? run.steps[peak.to].label : ""};
}

void write_components(const Run& run, Screen& screen) {
  Series whole;
  std::map<std::string, Series> components;
  for (const Interval& interval : run.intervals) {
    for (const auto& [name, sums] : interval.components) {
      components.try_emplace(name, run.intervals.size()).first->second[whole.size()] = sums.rel_l2();
    }
    whole.push_back(interval.total.rel_l2());
  }
  if (components.empty()) return;
  std::vector<Row> rows{tables::titles({"component", "by step", "typical", "largest", "at"})};
  rows.push_back(series_row(run, {"whole model", LENS_BOLD}, whole));
  for (const auto& [name, values] : components) rows.push_back(series_row(run, name, values));
  screen.heading("Movement");
  screen.table(rows, "llrrl");
}

void write_left_out(const std::vector<std::string>& names, bool is_verbose, Screen& screen) {
  if (names.empty()) return;
  const std::size_t shown = is_verbose ? names.size() : std::min(names.size(), max_left_out);
  std::string text = "Left out, as they are not steps of this run: " + joined_up_to(names, shown);
  if (shown < names.size()) text += " (--verbose lists them)";
  screen.line();
  screen.paragraph({text, LENS_DIM}, 0);
}

}  // namespace

std::string percent(std::optional<double> share) {
  if (!share) return "-";
  const double value = *share * 100;
  return value >= 100 && value < 1e6 ? fmt::format("{:.0f}%", value) : fmt::format("{:.3g}%", value);
}

std::string verdict_of(const Run& run) {
  const Step* healthy = run.last_healthy();
  const auto diverged =
      std::ranges::find_if(run.steps, [](const Step& it) { return it.has_divergence_error && !it.is_bypassed; });
  const auto broken = std::ranges::find_if(run.steps, [](const Step& step) { return step.error_count > 0; });
  std::string text = healthy != nullptr          ? "the last healthy checkpoint is " + healthy->target
                     : broken != run.steps.end() ? "no checkpoint is known to be healthy"
                                                 : "no checkpoint was checked in full, so none is known to be healthy";
  // A jump that is no divergence may still have done harm, and nobody should resume after it unwarned.
  const auto jump = std::ranges::find_if(
      run.intervals, [&](const Interval& it) { return is_fast(it) && !run.steps[it.to].is_bypassed; });
  if (healthy != nullptr && jump != run.intervals.end() && &run.steps[jump->to] <= healthy) {
    text += fmt::format(", but it comes after a jump ({} the usual pace); the last before that is {}",
                        times(*jump->model_jump), run.steps[jump->from].label);
  }
  if (broken != run.steps.end() && broken != diverged) {
    const auto more = std::count_if(broken + 1, run.steps.end(), [](const Step& it) { return it.error_count > 0; });
    text += "; there are errors in " + broken->label + (more > 0 ? fmt::format(" and {} more", more) : "");
  }
  if (diverged != run.steps.end()) text += "; the run diverged at " + diverged->label;
  return text;
}

void write_text(const Run& run, bool is_verbose, Screen& screen) {
  write_steps(run, screen);
  write_components(run, screen);
  write_left_out(run.left_out, is_verbose, screen);
}

}  // namespace lens::drift
