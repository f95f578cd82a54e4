#include <fmt/core.h>

#include <set>

#include <lens/text.hpp>

#include "checks.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::training {
namespace {

// The names that a series such as "rng_state_#.pth" lacks, below its highest number or the number of ranks.
std::vector<std::string> absent_ranks(const Save& save, const std::string& glob) {
  constexpr double max_ranks = 100'000;
  const std::size_t mark = glob.find('#');
  if (mark == glob.npos || glob.find_first_of("*?[") != glob.npos || save.number(save.trainer->one_node) > 0.0)
    return {};
  std::set<std::uint64_t> present;
  for (const std::string_view file : save.files(glob)) {
    const std::string_view rest = file.substr(mark);
    present.insert(numbering::number(rest.substr(0, rest.find_first_not_of("0123456789"))).value_or(0));
  }
  if (present.empty()) return {};
  const double count =
      std::max(static_cast<double>(*present.rbegin()) + 1, save.number(save.trainer->ranks).value_or(0));
  std::vector<std::string> absent;
  for (std::uint64_t rank = 0; rank < static_cast<std::uint64_t>(std::min(count, max_ranks)); ++rank) {
    if (!present.contains(rank)) absent.push_back(std::string(glob).replace(mark, 1, std::to_string(rank)));
  }
  return absent;
}

bool has_an_optimizer(const Save& save) {
  return !save.step_counts.empty() || std::ranges::any_of(save.states, [](const State* state) {
    return std::ranges::any_of(state->json.members(), [](const Json& entry) {
      return entry.key().find("param_groups.") != std::string_view::npos;
    });
  });
}

// If it has none, that is the one thing to say.
bool has_weights(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.members(), [](const Member& tensor) {
    return !tensor.is_side() && tensor.bucket() != bucket::optimizer;
  });
}

}  // namespace

bool check_parts(const Save& save, Checkpoint& checkpoint) {
  const Trainer& trainer = *save.trainer;
  if (trainer.state.empty()) return has_an_optimizer(save);
  bool has_state = false;
  std::vector<std::string> absent;
  std::string first_file;
  for (const trainers::Part& part : trainer.state) {
    if ((!part.only_if.empty() && !save.has(part.only_if)) || save.has(part.unless)) continue;
    const std::size_t before = absent.size();
    if (save.has(part.places)) {
      has_state = true;
      for (const trainers::Place& place : part.places) {
        std::ranges::copy(absent_ranks(save, place.file), std::back_inserter(absent));
        for (const std::string& path : save.ranks_without(place)) absent.push_back(place.text() + " in " + path);
      }
    } else {
      absent.push_back(part.places.front().text());
    }
    const bool is_file = part.places.front().key.empty();
    if (before == 0 && !absent.empty() && is_file) first_file = save.folder() + absent.front();
  }
  if (!has_state) return false;
  if (!trainer.last.empty() && !save.has(trainer.last)) {
    const std::string last = trainer.last.front().text();
    checkpoint.add(
        Finding{.rule = rule_id::unfinished_save,
                .message = fmt::format("there is training state but no {}, which {} writes last", last, trainer.name),
                .advice = "If the save is still running, wait. If this is a copy, copy the rest. Otherwise resume from "
                          "the save before.",
                .file = save.file_of(save.folder() + (trainer.last.front().key.empty() ? last : ""))});
  } else if (!absent.empty() && has_weights(checkpoint)) {
    checkpoint.add(Finding{.rule = rule_id::missing_state,
                           .message = fmt::format("this save of {} lacks {}, so training cannot go on as it was",
                                                  trainer.name, listed(absent, 6)),
                           .file = save.file_of(first_file),
                           .size = static_cast<double>(absent.size())});
  }
  return save.has(trainer.state.front().places);
}

}  // namespace lens::training
