#include <fmt/core.h>

#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

#include "check.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/saves/names.hpp"

namespace lens::resume {
namespace {

bool names(const Pointer& pointer, const std::string& save) {
  const auto number = numbering::number(pointer.names);
  return pointer.names == save || (number && number_after(save, step_words) == static_cast<double>(*number));
}

void write_step(const Verdict& verdict, Json& json) {
  json.key("step").literal(verdict.step ? fmt::format("{}", *verdict.step) : "null");
}

class Resume {
 public:
  static CommandSpec spec() {
    return {.id = "resume",
            .operands = "RUN_FOLDER",
            .summary = "Which is the newest save that training will resume from?",
            .examples =
                "  lens resume runs/llama    # prints the save, or exits with 1 if none will resume\n"
                "  save=$(lens resume out) && python train.py --resume_from_checkpoint \"$save\"\n",
            .section = trainers::section};
  }

  void configure(const ConfigNode& section) { trainers::read_rows(section, table_); }

  void run(const Session& session) {
    const std::vector<std::string> operands = session.operands();
    if (operands.size() != 1) throw unsupported("resume takes one folder: the one that holds the saves of a run.");
    run_ = printable(operands.front());
    reads_weights_ = !session.flags().flag("headers-only");
    Queue queue(session, operands.front(), table_);
    while (const std::optional<Candidate> candidate = queue.next()) {
      Verdict verdict = check(session, *candidate, table_);
      if (verdict.kind == Verdict::Kind::rejected) {
        rejected_.push_back(std::move(verdict));
        continue;
      }
      if (verdict.kind == Verdict::Kind::resumes) mind_pointer(*candidate, verdict);
      (verdict.kind == Verdict::Kind::resumes ? chosen_ : unchecked_) = std::move(verdict);
      return;
    }
    session.fail();
  }

  [[nodiscard]] std::string answer() const { return chosen_ ? chosen_->target : ""; }

  [[nodiscard]] std::string verdict() const {
    if (unchecked_) return fmt::format("{} could not be checked, and is not passed over", unchecked_->target);
    if (!chosen_) {
      return rejected_.empty()
                 ? fmt::format("{} holds no save", run_)
                 : fmt::format(
                       "training cannot resume from {} in {}",
                       rejected_.size() == 1 ? "the one save" : fmt::format("any of the {} saves", rejected_.size()),
                       run_);
    }
    return fmt::format("resume from {}{}{}{}", chosen_->target,
                       chosen_->step ? fmt::format(", at step {}", *chosen_->step) : "",
                       rejected_.empty() ? "" : fmt::format("; {} passed over", counted(rejected_.size(), "save")),
                       reads_weights_ ? "" : "; no weights were read");
  }

  void write_text(Screen& screen) const {
    if (rejected_.empty()) return;
    screen.heading("Passed over");
    std::vector<Row> rows;
    for (const Verdict& save : rejected_) rows.push_back({last_segment(save.target), save.reason});
    screen.table(rows, "l");
  }

  void write_json(Json& json) const {
    json.key("resume").begin_object();
    json.key("checkpoint").value(unless_empty(chosen_ ? std::string_view(chosen_->target) : ""));
    write_step(chosen_.value_or(Verdict{}), json);
    json.key("trainer").value(unless_empty(chosen_ ? std::string_view(chosen_->trainer) : ""));
    json.key("unchecked").value(unless_empty(unchecked_ ? std::string_view(unchecked_->target) : ""));
    json.key("rejected").begin_array();
    for (const Verdict& save : rejected_) {
      json.begin_object(Json::Style::compact);
      json.key("checkpoint").value(save.target);
      write_step(save, json);
      json.key("reason").value(save.reason);
      json.key("rules").begin_array(Json::Style::compact);
      for (const std::string& rule : save.rules) json.value(rule);
      json.end();
      json.end();
    }
    json.end();
    json.end();
  }

  void write_table(Json& rows) const {
    rows.row("checkpoint", "step", "status", "reason");
    for (const Verdict& save : rejected_) rows.row(save.target, save.step, "rejected", save.reason);
    if (unchecked_) rows.row(unchecked_->target, unchecked_->step, "unchecked", "");
    if (chosen_) rows.row(chosen_->target, chosen_->step, "resumes", "");
  }

 private:
  // A trainer that is given the run's folder goes by that file.
  void mind_pointer(const Candidate& candidate, const Verdict& verdict) const {
    const auto trainer = std::ranges::find(table_, verdict.trainer, &trainers::Trainer::name);
    if (trainer == table_.end() || trainer->pointer.empty() ||
        (candidate.pointer && names(*candidate.pointer, candidate.save.name)))
      return;
    if (verdict.target != run_) {
      note(fmt::format(
          "{} {} {}. Name it there, or tell {} to load it. Otherwise that takes another save, or starts anew.",
          trainer->pointer, candidate.pointer ? "does not name" : "is not there to name", candidate.save.name,
          trainer->name));
    }
  }

  trainers::Table table_;
  std::string run_;
  bool reads_weights_ = true;
  std::vector<Verdict> rejected_;
  std::optional<Verdict> chosen_;
  std::optional<Verdict> unchecked_;
};

}  // namespace
}  // namespace lens::resume

LENS_PLUGIN("resume", "Picks the save that a run should go on from", lens::command<lens::resume::Resume>())
