#include "run_folder.hpp"

#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <utility>

#include "lib/file_names/file_names.hpp"
#include "lib/saves/names.hpp"

namespace lens::drift {
namespace {

using Kind = WatchedSave::Kind;
using Files = WatchedSave::Files;

// A run that was rolled back writes into its old folders. Each look takes a few of them, in turn.
constexpr std::size_t old_folders_per_look = 4;
constexpr std::ptrdiff_t max_save_depth = 8;

std::optional<Kind> kind_of(const Family& family) {
  if (holds_saves(family) || (has_word("last latest", family.companion) && !family.saves.front().is_folder))
    return Kind::numbered;
  if (!word_among(family.saves.front().name, "tmp temp").empty()) return Kind::staged;
  const bool is_companion = has_word("optim optimizer opt scheduler ema", family.companion);
  return is_companion ? std::optional(Kind::companion) : std::nullopt;
}

// The number in "resnet50_best.pt" is no step.
bool is_kept_under_one_name(const std::string& name) {
  return !word_among(name, "best last latest final").empty() && !number_after(name, step_words) &&
         !number_after(name, epoch_words) && !loss_in(name);
}

// What a file system calls a deleted file that is still open, and lens a seal that it is writing.
bool is_passing(std::string_view name) {
  return name.starts_with(".nfs") || name.starts_with(".fuse_hidden") || name.starts_with(".lens-");
}

// Orbax adds a time: "500.orbax-checkpoint-tmp-17".
std::optional<std::uint64_t> step_in(std::string_view name) { return number_in(name.substr(0, name.find('.'))); }

Files files_of(const Entry& file) { return {{"", {file.size_bytes, file.version}}}; }

}  // namespace

std::vector<WatchedSave> RunFolder::saves_in(const SaveFolder& folder) {
  std::map<std::string, const Entry*> left;
  for (const Entry& entry : folder.entries) left[entry.name] = &entry;
  std::vector<WatchedSave> found;
  const auto add = [&](const Save& save, Kind kind, const std::string& family) {
    const auto entry = left.extract(save.address);
    if (entry)
      found.push_back({save, kind, folder.path + family, save.is_folder ? Files() : files_of(*entry.mapped())});
  };
  for (const Family& family : folder.families) {
    const std::optional<Kind> kind = kind_of(family);
    if (!kind) continue;
    const std::string& name = family.saves.front().name;
    std::vector<Save> saves = family.saves;
    if (!family.is_ordered)
      std::ranges::stable_sort(saves, {}, [&](const Save& save) { return left.at(save.address)->version; });
    for (const Save& save : saves) {
      if (kind == Kind::numbered && is_kept_under_one_name(save.name)) {
        add(save, Kind::replaced, save.name);
      } else {
        add(save, *kind, name.substr(0, name.find_first_of("0123456789")) + '#' + family.companion);
      }
    }
  }
  for (const Save& save : folder.lasts) add(save, Kind::replaced, save.name);
  for (const Entry& entry : folder.entries) {
    const std::string name = last_segment(entry.name);
    const bool is_weights =
        !entry.is_folder && !name.starts_with('.') && file_names::is_weights(name, session_.file_types());
    if (!left.contains(entry.name) || file_names::is_trainer_state(name)) continue;
    if (is_lone_save(entry, session_.file_types())) {
      add({entry.name, name, false, entry.is_folder}, Kind::replaced, name);
    } else if (!is_weights && !name.starts_with('.') && number_in(name) &&
               !word_among(name, "tmp part incomplete").empty() &&
               file_names::promises_checkpoint(name, session_.file_types())) {
      add({entry.name, name}, Kind::staged, name);
    } else if (is_weights && !std::exchange(has_noted_others_, true)) {
      note(fmt::format("{} is not named like a save, and such files are not watched", printable(entry.name)));
    }
  }
  // What a crash left behind is of no more concern once the run has saved that step.
  std::optional<std::uint64_t> newest;
  for (const WatchedSave& save : found) {
    if (save.kind == Kind::numbered) newest = std::max(newest, step_in(save.save.name));
  }
  std::erase_if(
      found, [&](const WatchedSave& save) { return save.kind == Kind::staged && step_in(save.save.name) <= newest; });
  return found;
}

void RunFolder::add_files(const std::string& address, const std::string& path, Files& files) const {
  std::vector<Entry> entries;
  try {
    entries = session_.list_anew(address);
  } catch (const Error& error) {
    if (error.status() != LENS_NOT_FOUND) throw;
  }
  for (const Entry& entry : entries) {
    const std::string name = last_segment(entry.name);
    if (!entry.is_folder && !is_passing(name)) files[path + name] = {entry.size_bytes, entry.version};
    if (entry.is_folder && std::ranges::count(path, '/') < max_save_depth)
      add_files(entry.name, path + name + '/', files);
  }
}

bool RunFolder::update(WatchedSave& save, Files files) {
  save.seen_at = now_;
  if (files == save.files) return false;
  const auto is_kept = [&](const auto& file) {
    const auto now = files.find(file.first);
    return now == files.end() || now->second == file.second;
  };
  if (!std::ranges::all_of(save.judged_files, is_kept)) {
    save.verdict.reset();
    save.judged_files.clear();
  }
  save.has_shrunk = std::ranges::includes(save.files, files);
  save.files = std::move(files);
  save.changed_at = changed_at_ = now_;
  save.wait.reset();
  if (save.has_shrunk) return false;
  if (!std::exchange(save.is_pending, true)) save.begun_at = now_;
  return true;
}

bool RunFolder::look_at(WatchedSave& save) {
  now_ = Clock::now();
  Files files;
  try {
    if (save.save.is_folder) {
      add_files(save.save.address, "", files);
    } else {
      const std::string& address = save.save.address;
      for (const Entry& entry : session_.list_anew(address.substr(0, address.rfind('/') + 1))) {
        if (entry.name == address) files = files_of(entry);
      }
    }
  } catch (const Error& error) {
    // Its check meets the same fault, and says more.
    if (error.status() >= LENS_CANCELLED) throw;
    if (error.status() != LENS_NOT_FOUND) files = save.files;
  }
  return update(save, std::move(files));
}

std::vector<WatchedSave> RunFolder::look() {
  std::vector<WatchedSave> found;
  for (const SaveFolder& folder : list_run(session_, address_, true))
    std::ranges::move(saves_in(folder), std::back_inserter(found));
  std::stable_partition(found.begin(), found.end(),
                        [](const WatchedSave& save) { return save.kind != Kind::replaced; });
  const Clock::time_point start = now_ = Clock::now();
  std::map<std::string, WatchedSave> before = std::exchange(saves_, {});
  in_order_.clear();
  for (WatchedSave& fresh : found) {
    auto known = before.extract(fresh.save.address);
    if (!known) fresh.begun_at = fresh.changed_at = changed_at_ = start;
    WatchedSave& save = saves_[fresh.save.address] = known ? std::move(known.mapped()) : fresh;
    if (!save.save.is_folder) update(save, std::move(fresh.files));
    in_order_.push_back(&save);
  }
  const std::size_t turns = in_order_.size() / old_folders_per_look + 1, turn = look_count_++ % turns;
  for (std::size_t i = 0; i < in_order_.size(); ++i) {
    WatchedSave& save = *in_order_[i];
    const bool is_newest = i + 1 == in_order_.size() || in_order_[i + 1]->family != save.family;
    if (save.save.is_folder && (save.is_pending || is_newest || i % turns == turn)) look_at(save);
  }
  std::vector<WatchedSave> gone;
  for (auto& [address, save] : before) gone.push_back(std::move(save));
  if (!gone.empty()) changed_at_ = start;
  return gone;
}

const WatchedSave* RunFolder::find(const std::string& address) const {
  const auto found = saves_.find(address);
  return found == saves_.end() ? nullptr : &found->second;
}

}  // namespace lens::drift
