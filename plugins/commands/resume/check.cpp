#include "check.hpp"

#include <fmt/core.h>

#include <map>

#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "lib/file_names/file_names.hpp"
#include "lib/json_walk/json.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/saves/names.hpp"

namespace lens::resume {
namespace {

// One reading of one checkpoint.
struct Look {
  Input input;
  json_walk::Json training = {};  // see `document_name::training`
  std::vector<JudgedFinding> faults = {};

  Look(const Session& session, const std::string& address, bool reads_weights) : input(session.open(address)) {
    reads_weights ? input.analyze() : input.analyze_headers();
    for (const Document& document : input.documents()) {
      if (document.name == document_name::training) training = json_walk::Json::parse(document.json);
    }
    input.conclude();
    if (!training) throw Error(LENS_FAILED, "the analyzer 'training' is missing. Reinstall lens.");
    for (JudgedFinding& finding : input.findings()) {
      if (finding.fails || finding.rule == rule_id::missing_state) faults.push_back(std::move(finding));
    }
  }

  [[nodiscard]] bool has_state() const { return training["has_state"].is_true(); }
};

// The files of training state in a folder, by their names without numbers.
std::map<std::string, std::vector<std::string>> state_files(const Session& session, const std::string& folder) {
  std::map<std::string, std::vector<std::string>> files;
  for (const Entry& entry : session.list(folder)) {
    const std::string name = last_segment(entry.name);
    if (file_names::is_trainer_state(name) && (entry.is_folder || file_names::is_weights(name, session.file_types())))
      files[numbering::without_numbers(name)].push_back(name);
  }
  return files;
}

// Where no file marks a save as complete, the one before shows what belongs in it. Empty if it has all of that.
std::string absent_since(const Session& session, const Candidate& candidate) {
  auto own = state_files(session, candidate.save.address);
  for (const auto& [pattern, older] : state_files(session, candidate.older)) {
    const std::vector<std::string>& newer = own[pattern];
    // The number of ranks may change at a resume.
    const bool is_per_rank = !word_among(pattern, "rank rng random").empty();
    if (newer.size() >= (is_per_rank ? 1 : older.size())) continue;
    return *std::ranges::find_if(older, [&](const std::string& name) { return std::ranges::count(newer, name) == 0; });
  }
  return {};
}

class Check {
 public:
  Check(const Session& session, const Candidate& candidate, const trainers::Table& table)
      : session_(session), candidate_(candidate), table_(table), verdict_{printable(candidate.save.address)} {
    verdict_.step = number_after(candidate.save.name, step_words);
  }

  Verdict run() {
    if (candidate_.pointer && candidate_.is_past_pointer) {
      return rejected(fmt::format("{} says {}, so this save did not finish, or the run was rolled back",
                                  candidate_.pointer->file, candidate_.pointer->names));
    }
    try {
      return look();
    } catch (const Error& error) {
      if (error.status() >= LENS_CANCELLED) throw;
      // A link to a numbered save may only be out of reach. One such as last.ckpt is left when its save is deleted.
      if (error.status() == LENS_NOT_FOUND && !is_opened_ && (candidate_.save.is_folder || candidate_.save.is_last))
        return rejected("it holds no weights");
      session_.add_failure(error);
      verdict_.kind = Verdict::Kind::unchecked;
      return verdict_;
    }
  }

 private:
  Verdict look() {
    const bool reads_weights = !session_.flags().flag("headers-only");
    Look look(session_, candidate_.save.address, false);
    is_opened_ = true;
    take_progress(look);
    if (!look.faults.empty()) return rejected(look);
    // A part that could not be read may be the optimizer.
    const bool needs_optimizer = !look.has_state() && look.input.is_fully_checked();
    if (needs_optimizer && candidate_.optimizer.empty()) return rejected(look, "it has no optimizer state");
    if (const std::string absent = has_no_marker() ? absent_since(session_, candidate_) : ""; !absent.empty())
      return rejected(look, fmt::format("it lacks {}, which the save before it has", absent));
    if (reads_weights) {
      look.input.set_role(LENS_INPUT_DROPPED);
      look = Look(session_, candidate_.save.address, true);
      take_progress(look);
      if (!look.faults.empty()) return rejected(look);
    }
    bool is_checked = look.input.is_fully_checked();
    if (needs_optimizer) {
      const Look optimizer(session_, candidate_.optimizer, reads_weights);
      is_checked = is_checked && optimizer.input.is_fully_checked();
      if (!optimizer.faults.empty() || (is_checked && !optimizer.has_state())) {
        look.input.set_role(LENS_INPUT_SET_ASIDE);
        return rejected(optimizer, "it has no optimizer state");
      }
    }
    verdict_.kind = is_checked ? Verdict::Kind::resumes : Verdict::Kind::unchecked;
    return verdict_;
  }

  void take_progress(const Look& look) {
    verdict_.target = look.input.name();
    verdict_.trainer = look.training["trainer"].text();
    if (const auto recorded = look.training["step"].number()) verdict_.step = recorded;
    if (!verdict_.step) verdict_.step = look.training["updates"].number();
  }

  [[nodiscard]] bool has_no_marker() const {
    return !candidate_.older.empty() && !candidate_.pointer &&
           std::ranges::none_of(table_, [&](const trainers::Trainer& trainer) {
             return trainer.name == verdict_.trainer && !trainer.last.empty();
           });
  }

  Verdict rejected(std::string reason) {
    verdict_.reason = std::move(reason);
    return verdict_;
  }

  // For its findings, if it has any.
  Verdict rejected(const Look& look, std::string otherwise = {}) {
    look.input.set_role(LENS_INPUT_SET_ASIDE);
    std::vector<std::string> causes;
    for (const JudgedFinding& fault : look.faults) {
      if (std::ranges::count(verdict_.rules, fault.rule) > 0) continue;
      verdict_.rules.push_back(fault.rule);
      const bool is_part = !fault.file.empty() && fault.file != verdict_.target;
      causes.push_back(is_part ? fmt::format("{} ({})", fault.rule, last_segment(fault.file)) : fault.rule);
    }
    return rejected(causes.empty() ? std::move(otherwise) : joined(causes));
  }

  const Session& session_;
  const Candidate& candidate_;
  const trainers::Table& table_;
  Verdict verdict_;
  bool is_opened_ = false;
};

}  // namespace

Verdict check(const Session& session, const Candidate& candidate, const trainers::Table& table) {
  return Check(session, candidate, table).run();
}

}  // namespace lens::resume
