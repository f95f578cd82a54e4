#include "saves.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "lib/alignment/names.hpp"
#include "lib/file_names/file_names.hpp"
#include "names.hpp"

namespace lens::drift {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view subfolder = "checkpoints";
constexpr std::string_view checkpoint_words = "checkpoint ckpt epoch ep model weights snapshot";
// What trainers save beside the weights under a similar name.
constexpr std::string_view companion_words =
    "optim optimizer opt scheduler rng random rank ema log logs eval evals sample samples version run tmp temp last "
    "latest";

std::string last_segment(std::string_view address) {
  std::string path = printable(address);
  path.erase(path.find_last_not_of('/') + 1);
  return path.substr(path.rfind('/') + 1);
}

bool may_be_save(std::string_view name, bool is_folder, FileTypes types) {
  return !name.starts_with('.') && (is_folder || (file_names::is_weights(name, types) && !file_names::as_shard(name)));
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

// The innermost folder or file of the path that has a number or means the last save.
std::string telling_part(std::string path, FileTypes types) {
  for (; !path.empty(); path.erase(path.rfind('/') == std::string::npos ? 0 : path.rfind('/'))) {
    std::string name = last_segment(path);
    if (means_last(name) || (has_number(name, types) && !file_names::as_shard(name))) return name;
  }
  return {};
}

// The entries of a folder that could be the saves of one run.
class Candidates {
 public:
  Candidates(const std::vector<Entry>& entries, FileTypes types) {
    std::map<std::pair<std::string, std::string>, std::vector<Save>> families;  // by start and companion word
    for (const Entry& entry : entries) {
      const std::string& name = names_.emplace_back(last_segment(entry.name));
      if (!may_be_save(name, entry.is_folder, types)) continue;
      if (means_last(name)) {
        lasts_.push_back({entry.name, name, true});
      } else if (has_number(name, types)) {
        families[{start_of(name), word_among(name, companion_words)}].push_back({entry.name, name});
      }
    }
    for (auto& [key, members] : families) {
      const std::string& name = members.front().name;
      const bool says_so = !word_among(name, step_words).empty() || !word_among(name, checkpoint_words).empty();
      const bool is_own = key.second.empty();
      const Merit merit{members.size() > 1 || (says_so && is_own && !lasts_.empty()), says_so, is_own, members.size()};
      if (merit <= merit_) continue;
      merit_ = merit;
      numbered_ = std::move(members);
    }
  }

  [[nodiscard]] bool is_better_than(const Candidates& other) const { return merit_ > other.merit_; }

  void add_numbered(Saves& saves) const {
    saves.in_order = numbered_;
    sort_by_number(saves.in_order);
  }

  // After the numbered saves, whichever folder they came from.
  void add_rest(Saves& saves, const std::string& prefix, bool has_the_run) const {
    std::ranges::copy(lasts_, std::back_inserter(saves.in_order));
    for (const std::string& name : names_) {
      const auto is_among = [&](const std::vector<Save>& some) {
        return std::ranges::count(some, name, &Save::name) > 0;
      };
      if (!is_among(lasts_) && !(has_the_run && is_among(numbered_))) saves.left_out.push_back(prefix + name);
    }
  }

 private:
  using Merit = std::tuple<bool, bool, bool, std::size_t>;

  std::vector<std::string> names_;
  std::vector<Save> numbered_;
  std::vector<Save> lasts_;
  Merit merit_ = {};
};

}  // namespace

Saves find_saves(const Session& session, const std::string& folder) {
  const std::vector<Entry> entries = session.list(folder);
  const auto below = std::ranges::find_if(
      entries, [](const Entry& entry) { return entry.is_folder && last_segment(entry.name) == subfolder; });
  const Candidates outer(entries, session.file_types());
  const Candidates inner(below != entries.end() ? session.list(below->name) : std::vector<Entry>(),
                         session.file_types());
  const bool is_inside = inner.is_better_than(outer);

  Saves saves;
  (is_inside ? inner : outer).add_numbered(saves);
  inner.add_rest(saves, std::string(subfolder) + '/', is_inside);
  outer.add_rest(saves, "", !is_inside);
  if (is_inside) std::erase(saves.left_out, subfolder);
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

}  // namespace lens::drift
