#include <fmt/core.h>

#include <cmath>

#include "lib/tables/titles.hpp"
#include "outputs.hpp"

namespace lens::logits {
namespace {

constexpr std::size_t worst_shown_briefly = 3;

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string nats(double kl) { return std::isinf(kl) ? "infinite" : fmt::format("{:.3g}", kl); }

void print_sides(const Outcome& outcome, Screen& screen) {
  const auto row = [](const char* role, const Side& side) {
    return Row{{role, LENS_DIM}, side.tensor, side.dtype, bracketed(side.shape), side.target};
  };
  screen.heading("Logits");
  screen.table({row("reference", outcome.reference), row("other", outcome.other)}, "l");
  if (outcome.reference.shape.back() != outcome.other.shape.back()) {
    screen.paragraph(
        {fmt::format("Trimmed to the first {} tokens; the rest were not compared.", screen.count(outcome.shape.back())),
         LENS_YELLOW});
  }
}

void print_agreement(const Summary& summary, Screen& screen) {
  const Totals& totals = summary.totals;
  const auto row = [&](const char* title, std::uint64_t count) {
    return Row{title, screen.count(count), percent(*summary.share(count))};
  };
  screen.heading(fmt::format("Positions that differ, of {} compared", screen.count(totals.compared)));
  screen.table({row("top token", totals.top1_differs), row("top five, as a set", totals.top5_set_differs),
                row("top five, in order", totals.top5_differs)},
               "lr");
}

void print_divergence(const Summary& summary, Screen& screen) {
  Row titles{{"mean", LENS_DIM}};
  Row values{nats(*summary.mean_kl())};
  for (std::size_t i = 0; i < percentiles.size(); ++i) {
    titles.emplace_back(fmt::format("p{}", percentiles[i].percent), LENS_DIM);
    values.emplace_back(nats(summary.kl_percentiles[i]));
  }
  titles.emplace_back("max", LENS_DIM);
  values.emplace_back(nats(*summary.max_kl()));
  screen.heading("KL(reference || other), in nats");
  screen.table({titles, values}, "r");
  if (summary.totals.infinite_kl.count > 0 && summary.max_finite_kl()) {
    screen.paragraph(fmt::format("Where it is finite, the mean is {} and the max {}.", nats(*summary.mean_finite_kl()),
                                 nats(*summary.max_finite_kl())));
  }
  screen.paragraph(fmt::format("The largest difference of a probability is {:.3g}.", summary.totals.abs_diff));
}

void add_top_five(const Position& position, const Outcome& outcome, std::vector<Row>& rows) {
  for (std::size_t rank = 0; rank < position.reference.choice_count; ++rank) {
    const Choice& expected = position.reference.choices[rank];
    const Choice& actual = position.other.choices[rank];
    const bool differs = expected.id != actual.id;
    rows.push_back({{rank == 0 ? outcome.place(position.index) : "", LENS_BOLD},
                    rank == 0 ? nats(position.divergence.kl) : "",
                    std::to_string(expected.id),
                    fmt::format("{:.4f}", expected.probability),
                    {std::to_string(actual.id), differs ? LENS_YELLOW : LENS_PLAIN},
                    fmt::format("{:.4f}", actual.probability)});
    if (differs) rows.back().emplace_back("differs", LENS_YELLOW);
  }
}

void print_worst(const Outcome& outcome, bool verbose, Screen& screen) {
  std::vector<Position> worst = outcome.summary->worst;
  std::erase_if(worst, [](const Position& position) { return position.divergence.kl == 0; });
  if (worst.empty()) return;
  const std::size_t shown = verbose ? worst.size() : std::min(worst.size(), worst_shown_briefly);
  std::vector<Row> rows{tables::titles({"position", "KL", "reference id", "prob.", "other id", "prob."})};
  for (std::size_t i = 0; i < shown; ++i) add_top_five(worst[i], outcome, rows);
  screen.heading("Worst positions, with the top five tokens of each file");
  screen.table(rows, "lrrrrrl");
  if (shown < worst.size()) screen.paragraph({fmt::format("--verbose shows {} more.", worst.size() - shown), LENS_DIM});
}

}  // namespace

std::string verdict_of(const Outcome& outcome) {
  if (!outcome.has_compared()) return "no position was compared";
  const Summary& summary = *outcome.summary;
  const Totals& totals = summary.totals;
  return fmt::format("the top token agrees at {} of {} positions; mean KL {}, max {}",
                     totals.compared - totals.top1_differs, totals.positions, nats(*summary.mean_kl()),
                     nats(*summary.max_kl()));
}

void print(const Outcome& outcome, bool verbose, Screen& screen) {
  if (outcome.shape.empty()) return;
  print_sides(outcome, screen);
  if (!outcome.has_compared()) return;
  print_agreement(*outcome.summary, screen);
  print_divergence(*outcome.summary, screen);
  print_worst(outcome, verbose, screen);
}

}  // namespace lens::logits
