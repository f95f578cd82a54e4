#include "lib/saves/saves.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "lib/alignment/names.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/saves/names.hpp"
#include "lib/saves/progress.hpp"

namespace lens {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view subfolders = "checkpoints checkpoint";
constexpr std::string_view checkpoint_words = "checkpoint ckpt epoch ep model weights snapshot";
// What trainers save beside the weights under a similar name.
constexpr std::string_view companion_words =
    "optim optimizer opt scheduler rng random rank ema log logs eval evals sample samples version run tmp temp last "
    "latest";

// Of a save without a number, which may be newer than any other: "best.ckpt", "ckpt.pt", "interrupted/".
constexpr std::string_view lone_words = "checkpoint ckpt best final interrupted interrupt exception snapshot";

constexpr std::string_view state_words = "optim optimizer opt scheduler rng random rank tmp temp";

bool may_be_save(std::string_view name, bool is_folder, FileTypes types) {
  // Such as Flax's "checkpoint_500", or a link to a folder that is out of reach.
  const bool is_bare = name.find('.') == name.npos && number_after(name, "checkpoint ckpt step iter").has_value();
  return !name.starts_with('.') &&
         (is_folder || is_bare || (file_names::is_weights(name, types) && !file_names::as_shard(name)));
}

// The 5 of ".h5" is no number.
bool has_number(std::string_view name, FileTypes types) {
  if (file_names::is_weights(name, types)) name = name.substr(0, name.rfind('.'));
  return name.find_first_of(digits) != std::string_view::npos;
}

std::string start_of(const std::string& name) { return name.substr(0, name.find_first_of(digits)); }

bool all_name(const std::vector<Save>& saves, std::string_view words) {
  return std::ranges::all_of(saves, [&](const Save& save) { return number_after(save.name, words).has_value(); });
}

// A loss may come first in a name, and beside an epoch the step may start again from 0.
void sort_by_number(std::vector<Save>& saves) {
  std::ranges::stable_sort(saves, alignment::natural_less, &Save::name);
  for (const std::string_view words : {step_words, epoch_words}) {
    if (!all_name(saves, words)) continue;
    std::ranges::stable_sort(saves, {}, [&](const Save& save) { return number_after(save.name, words); });
  }
}

// Not the numbers of "llama-7b" and "qwen2.5", or of "loss_0.31.pt".
bool are_numbers_steps(const std::vector<Save>& saves) {
  const auto counts_alike = [&](const std::string& name) {
    const std::string start = start_of(name);
    const std::size_t end = std::min(name.find_first_not_of(digits, start.size()), name.size());
    const bool is_fraction = name[end] == '.' && name.find_first_of(digits, end) == end + 1;
    return start == start_of(saves.front().name) && !is_fraction;
  };
  return all_name(saves, step_words) || all_name(saves, epoch_words) ||
         std::ranges::all_of(saves, counts_alike, &Save::name);
}

// As in "ckpt_2k.pt".
bool has_unit(const std::string& name) { return !word_among(name, "k m").empty(); }

// The innermost folder or file of the path that has a number or means the last save.
std::string telling_part(std::string path, FileTypes types) {
  for (; !path.empty(); path.erase(path.rfind('/') == std::string::npos ? 0 : path.rfind('/'))) {
    std::string name = last_segment(path);
    if (means_last(name) || (has_number(name, types) && !file_names::as_shard(name))) return name;
  }
  return {};
}

// A lone numbered entry makes a run only if it says that it is a save, and a last save goes with it.
auto merit_of(const Family& family, const SaveFolder& folder) {
  const bool is_own = family.companion.empty();
  const bool is_run = family.saves.size() > 1 || (family.says_so && is_own && !folder.lasts.empty());
  return std::tuple(is_run, family.says_so, is_own, family.saves.size());
}

SaveFolder sort_entries(std::vector<Entry> entries, std::string path, FileTypes types) {
  SaveFolder folder{std::move(path), std::move(entries)};
  std::map<std::pair<std::string, std::string>, std::vector<Save>> families;  // by start and companion word
  for (const Entry& entry : folder.entries) {
    const Save save{entry.name, last_segment(entry.name), false, entry.is_folder};
    if (!may_be_save(save.name, entry.is_folder, types)) continue;
    if (means_last(save.name)) {
      folder.lasts.emplace_back(save).is_last = true;
    } else if (has_number(save.name, types)) {
      families[{start_of(save.name), word_among(save.name, companion_words)}].push_back(save);
    }
  }
  for (auto& [key, members] : families) {
    const std::string& name = members.front().name;
    const bool says_so = !word_among(name, step_words).empty() || !word_among(name, checkpoint_words).empty();
    sort_by_number(members);
    const bool is_ordered = are_numbers_steps(members) && std::ranges::none_of(members, has_unit, &Save::name);
    folder.families.push_back({std::move(members), says_so, key.second, is_ordered});
  }
  return folder;
}

// Those that record no step keep their order, at the end.
void sort_by_recorded_step(const Session& session, std::vector<Save>& saves) {
  std::map<std::string, double> steps;
  for (const Save& save : saves) {
    double& step = steps[save.address] = INFINITY;
    try {
      const Input input = session.open(save.address);
      input.set_role(LENS_INPUT_DROPPED);
      step = logged_step(input.facts()).value_or(step);
      input.conclude();
    } catch (const Error& error) {
      // It is met again in its turn.
      if (error.status() >= LENS_CANCELLED) throw;
    }
  }
  std::ranges::stable_sort(saves, {}, [&](const Save& save) { return steps.at(save.address); });
}

}  // namespace

// Unless the names say so, a number in a folder's name is more often a date or a model's size.
bool holds_saves(const Family& family) {
  const Save& save = family.saves.front();
  if (family.companion.empty()) return family.says_so || !save.is_folder || numbering::number(save.name);
  // "run1_step_10" and "step_20_eval_loss_0.3.pt" are saves, and "eval_step_10" is none.
  const std::string_view start = std::string_view(save.name).substr(0, save.name.find_first_of("0123456789-_=."));
  return family.says_so && word_among(save.name, state_words).empty() &&
         word_among(start, "eval evals sample samples log logs ema").empty();
}

bool is_lone_save(const Entry& entry, FileTypes types) {
  const std::string name = last_segment(entry.name);
  return !word_among(name, lone_words).empty() && !name.starts_with('.') && word_among(name, "tmp temp").empty() &&
         (entry.is_folder ? name != "checkpoint" : file_names::is_weights(name, types));
}

std::vector<SaveFolder> list_run(const Session& session, const std::string& address, bool is_anew) {
  const auto list = [&](const std::string& folder) {
    return is_anew ? session.list_anew(folder) : session.list(folder);
  };
  SaveFolder outer = sort_entries(list(address), "", session.file_types());
  std::vector<SaveFolder> folders;
  for (const Entry& entry : outer.entries) {
    if (const std::string name = last_segment(entry.name); entry.is_folder && has_word(subfolders, name))
      folders.push_back(sort_entries(list(entry.name), name + '/', session.file_types()));
  }
  folders.insert(folders.begin(), std::move(outer));
  return folders;
}

Saves find_saves(const Session& session, const std::string& address) {
  const std::vector<SaveFolder> folders = list_run(session, address);
  const Family* best = nullptr;
  const SaveFolder* home = nullptr;
  for (const SaveFolder& folder : folders) {
    for (const Family& family : folder.families) {
      if (best != nullptr && merit_of(family, folder) <= merit_of(*best, *home)) continue;
      best = &family;
      home = &folder;
    }
  }
  Saves saves{best != nullptr ? best->saves : std::vector<Save>(), {}};
  if (best != nullptr && !best->is_ordered) sort_by_recorded_step(session, saves.in_order);
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    std::ranges::copy(folder->lasts, std::back_inserter(saves.in_order));
    for (const Entry& entry : folder->entries) {
      const std::string path = folder->path + last_segment(entry.name);
      const bool is_used = std::ranges::count(saves.in_order, entry.name, &Save::address) > 0;
      if (!is_used && (home == nullptr || home->path != path + '/')) saves.left_out.push_back(path);
    }
  }
  std::ranges::sort(saves.left_out, alignment::natural_less);
  return saves;
}

Saves order_saves(const std::vector<std::string>& addresses, FileTypes types) {
  std::vector<std::string> paths;
  for (const std::string& address : addresses) paths.push_back(printable(address));
  const std::vector<std::string> labels = short_labels(paths);

  std::vector<Save> saves, numbered;
  const auto is_numbered = [](const Save& save) { return !save.is_last && !save.name.empty(); };
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const std::string name = telling_part(labels[i], types);
    saves.push_back({addresses[i], name, means_last(name)});
  }
  // The last saves of two runs are two models to compare, and no copies.
  if (std::ranges::all_of(saves, &Save::is_last)) {
    for (Save& save : saves) save.is_last = false;
    return {saves, {}};
  }
  std::ranges::copy_if(saves, std::back_inserter(numbered), is_numbered);
  if (!are_numbers_steps(numbered)) {
    // A base model or an export may stand among the steps, with a number of another kind.
    std::erase_if(numbered, [](const Save& save) {
      return word_among(save.name, step_words).empty() && word_among(save.name, "checkpoint ckpt epoch ep").empty();
    });
    if (!are_numbers_steps(numbered)) numbered.clear();
  }
  sort_by_number(numbered);
  auto next = numbered.begin();
  for (Save& save : saves) {
    if (std::ranges::count(numbered, save.address, &Save::address) > 0) save = *next++;
  }
  std::stable_partition(saves.begin(), saves.end(), [](const Save& save) { return !save.is_last; });
  return {saves, {}};
}

}  // namespace lens
