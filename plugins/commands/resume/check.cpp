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
    if (!training)
      throw unsupported("the config leaves out the checks of training saves. Add lens:trainers to its 'extends'.");
    for (JudgedFinding& finding : input.findings()) {
      // These warnings leave the weights usable, and a resume spoilt.
      if (finding.fails || finding.rule == rule_id::missing_state || finding.rule == "lost-moments")
        faults.push_back(std::move(finding));
    }
  }

  [[nodiscard]] bool has_state() const { return training["has_state"].is_true(); }
};

using Names = std::vector<std::string>;

struct Holdings {
  std::map<std::string, Names> state;  // by their names without numbers
  Names models;                        // files, first shards, and folders that hold some

  Holdings(const Session& session, const std::string& folder) {
    const auto is_weights = [&](const Entry& entry) {
      return file_names::is_weights(last_segment(entry.name), session.file_types());
    };
    for (const Entry& entry : session.list(folder)) {
      const std::string name = last_segment(entry.name);
      const auto shard = file_names::as_shard(name);
      if (file_names::is_trainer_state(name)) {
        if (entry.is_folder || is_weights(entry)) state[numbering::without_numbers(name)].push_back(name);
      } else if (entry.is_folder ? std::ranges::any_of(session.list(entry.name), is_weights)
                                 : is_weights(entry) && !is_per_rank(name) && (!shard || shard->number == 1)) {
        models.push_back(name);
      }
    }
  }

  // The number of ranks may change at a resume.
  static bool is_per_rank(std::string_view name) { return !word_among(name, "rank rng random").empty(); }
};

std::string first_absent(const Names& older, const Names& newer) {
  return *std::ranges::find_if(older, [&](const std::string& name) { return std::ranges::count(newer, name) == 0; });
}

// Where no file marks a save as complete, those before show what belongs in it. Empty if it has all of that.
std::string absent_since(const Session& session, const Candidate& candidate) {
  Holdings own(session, candidate.save.address);
  const Holdings before(session, candidate.older.front());
  for (const auto& [pattern, older] : before.state) {
    const Names& newer = own.state[pattern];
    if (newer.size() < (Holdings::is_per_rank(pattern) ? 1 : older.size())) return first_absent(older, newer);
  }
  // One save may have been given an export afterwards.
  const bool lacks_model = own.models.size() < before.models.size() &&
                           own.models.size() < Holdings(session, candidate.older.back()).models.size();
  return lacks_model ? first_absent(before.models, own.models) : "";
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
    if (candidate_.discriminator == "")
      return rejected(look, "its discriminator is not there, as it is for other saves");
    if (const std::string absent = has_no_marker() ? absent_since(session_, candidate_) : ""; !absent.empty())
      return rejected(look, fmt::format("it lacks {}, which the save before it has", absent));
    if (reads_weights) {
      look.input.set_role(LENS_INPUT_DROPPED);
      look = Look(session_, candidate_.save.address, true);
      take_progress(look);
      if (!look.faults.empty()) return rejected(look);
    }
    bool is_checked = look.input.is_fully_checked();
    for (const std::string& address :
         {needs_optimizer ? candidate_.optimizer : "", candidate_.discriminator.value_or("")}) {
      if (address.empty()) continue;
      const Look other(session_, address, reads_weights);
      is_checked = is_checked && other.input.is_fully_checked();
      if (!other.faults.empty() || (is_checked && !other.has_state() && address == candidate_.optimizer)) {
        look.input.set_role(LENS_INPUT_SET_ASIDE);
        return rejected(other, "it has no optimizer state");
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

std::optional<double> counted_updates(const Session& session, const std::string& address) {
  const auto training_of = [&](bool reads_weights) {
    Look look(session, address, reads_weights);
    look.input.set_role(LENS_INPUT_DROPPED);
    return std::move(look.training);
  };
  const json_walk::Json headers = training_of(false);
  if (!headers["has_state"].is_true() || session.flags().flag("headers-only")) return headers["updates"].number();
  return training_of(true)["updates"].number();
}

}  // namespace lens::resume
