#include "queue.hpp"

#include <fmt/core.h>

#include <deque>

#include <lens/text.hpp>

#include "check.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/saves/names.hpp"
#include "lib/saves/progress.hpp"

namespace lens::resume {
namespace {

std::optional<Pointer> pointer_in(const SaveFolder& folder, const Session& session, const trainers::Table& table) {
  constexpr std::size_t max_pointer_bytes = 1024;
  for (const Entry& entry : folder.entries) {
    const std::string name = last_segment(entry.name);
    if (entry.is_folder || std::ranges::count(table, name, &trainers::Trainer::pointer) == 0) continue;
    const std::string text = session.read(entry.name, max_pointer_bytes);
    // `latest` may as well be a link to the newest file, and so a save.
    if (text.find('\0') != text.npos) return std::nullopt;
    return Pointer{folder.path + name, last_segment(trimmed(text))};
  }
  return std::nullopt;
}

// Whether the pointer names a save of this family that is older than `name`.
bool is_past(const Pointer& pointer, std::string_view name) {
  const std::string pattern = numbering::without_numbers(pointer.names);
  if (pattern != "*" && pattern != numbering::without_numbers(name)) return false;
  return pattern.find('*') == pattern.rfind('*') && number_in(name) > number_in(pointer.names);
}

// A GAN's second half is of no use alone.
bool holds_discriminators(const Family& family, const SaveFolder& folder) {
  const std::string& name = family.saves.front().name;
  return folder.families.size() > 1 &&
         has_word("D_ d_ net_d_ netD_ disc_ discriminator_", name.substr(0, name.find_first_of("0123456789")));
}

}  // namespace

Queue::Queue(const Session& session, const std::string& run, const trainers::Table& table) : session_(session) {
  std::vector<SaveFolder> folders;
  try {
    folders = list_run(session, run);
  } catch (const Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    // A file is a run of one save.
    if (!file_names::is_weights(last_segment(run), session.file_types())) {
      throw unsupported(fmt::format(
          "{} is not a folder that can be listed. Name the folder that holds a run's saves, on a disk or in a store.",
          printable(run)));
    }
    lines_.push_back({{{{run, last_segment(run)}}}});
    return;
  }
  for (const SaveFolder& folder : folders) add_folder(folder, table);
  if (!lines_.empty()) return;
  const std::vector<Entry>& entries = folders.front().entries;
  const auto is_part = [&](const Entry& entry) {
    const std::string name = last_segment(entry.name);
    return file_names::promises_checkpoint(name, session.file_types()) || name.starts_with("mp_rank_") ||
           name == "actor";
  };
  // A trainer may write each save over the last, into the folder itself.
  if (std::ranges::any_of(entries, is_part)) lines_.push_back({{{{run, last_segment(run), false, true}}}});
  if (!lines_.empty()) return;
  refuse_unknown_saves(entries);
  refuse_saves_below(entries, run);
}

void Queue::add_folder(const SaveFolder& folder, const trainers::Table& table) {
  const std::optional<Pointer> pointer = pointer_in(folder, session_, table);
  const std::size_t first = lines_.size();
  for (const Save& save : folder.lasts) lines_.push_back({{{save}}});
  for (const Family& family : folder.families) {
    if (holds_saves(family) && !holds_discriminators(family, folder)) add_family(family, folder, pointer);
  }
  for (const Entry& entry : folder.entries) {
    const std::string name = last_segment(entry.name);
    const auto is_taken = [&](const Line& line) {
      return std::ranges::any_of(line.saves, [&](const Candidate& other) { return other.save.address == entry.name; });
    };
    const bool is_named = pointer && pointer->names == name;
    const bool is_lone = is_lone_save(entry, session_.file_types());
    if ((!is_named && !is_lone) ||
        std::any_of(lines_.begin() + static_cast<std::ptrdiff_t>(first), lines_.end(), is_taken))
      continue;
    if (is_named || !number_in(name))
      lines_.push_back(
          {{{.save = {entry.name, name, is_named, entry.is_folder}, .pointer = is_named ? pointer : std::nullopt}}});
  }
}

void Queue::add_family(const Family& family, const SaveFolder& folder, const std::optional<Pointer>& pointer) {
  std::map<std::optional<std::uint64_t>, std::string> optimizers, discriminators;
  for (const Family& other : folder.families) {
    const bool is_optimizer = other.companion.starts_with("opt");
    if (!is_optimizer && !holds_discriminators(other, folder)) continue;
    for (const Save& save : other.saves)
      (is_optimizer ? optimizers : discriminators)[number_in(save.name)] = save.address;
  }
  const auto is_paired = [&](const Save& save) { return discriminators.contains(number_in(save.name)); };
  const bool has_pairs = std::ranges::any_of(family.saves, is_paired);
  std::vector<Candidate> saves;
  std::vector<std::string> older;
  for (const Save& save : family.saves) {
    if (!save.is_folder || !family.is_ordered) older.clear();
    saves.push_back({save, older, optimizers[number_in(save.name)],
                     has_pairs ? std::optional(discriminators[number_in(save.name)]) : std::nullopt, pointer,
                     pointer && is_past(*pointer, save.name)});
    if (save.is_folder) older.insert(older.begin(), save.address);
    if (older.size() > 2) older.pop_back();
  }
  if (family.is_ordered) return lines_.push_back({std::move(saves)});
  // The steps that they record decide. If there are none, the names do.
  for (auto save = saves.rbegin(); save != saves.rend(); ++save) lines_.push_back({{*save}});
}

void Queue::refuse_unknown_saves(const std::vector<Entry>& entries) const {
  for (const Entry& entry : entries) {
    const std::string name = last_segment(entry.name);
    if (entry.is_folder || name.starts_with('.') || !number_after(name, "checkpoint ckpt state params") ||
        !word_among(name, "tmp temp lock log txt json yaml yml csv png jpg py sh").empty())
      continue;
    throw unsupported(
        fmt::format("{} looks like a save, but no format of lens has such files, so it cannot be checked. "
                    "`lens plugins` lists the formats.",
                    printable(entry.name)));
  }
}

// "There is none" would start the run again. But folders below may be those of other runs, so none is chosen.
void Queue::refuse_saves_below(const std::vector<Entry>& entries, const std::string& run) const {
  constexpr std::size_t max_listings = 64;
  constexpr std::size_t max_depth = 3;
  std::deque<std::pair<std::string, std::size_t>> waiting;
  const auto wait_for = [&](const std::vector<Entry>& found, std::size_t depth) {
    for (const Entry& entry : found) {
      if (entry.is_folder && !last_segment(entry.name).starts_with('.')) waiting.emplace_back(entry.name, depth);
    }
  };
  wait_for(entries, 1);
  for (std::size_t listings = 0; !waiting.empty() && listings < max_listings; ++listings, waiting.pop_front()) {
    const auto& [address, depth] = waiting.front();
    const std::vector<SaveFolder> folders = list_run(session_, address);
    for (const SaveFolder& folder : folders) {
      const auto is_run = [](const Family& family) { return family.says_so && holds_saves(family); };
      if (folder.lasts.empty() && std::ranges::none_of(folder.families, is_run)) continue;
      throw unsupported(fmt::format("{} holds no save itself, but {} does. Name the folder of one run.", printable(run),
                                    printable(address)));
    }
    if (depth < max_depth) wait_for(folders.front().entries, depth + 1);
  }
}

// Its step. One whose step cannot be read comes first if it may be the newest or is damaged, and otherwise last.
double Queue::urgency_of(const Candidate& candidate) const {
  const Save& save = candidate.save;
  std::optional<double> step;
  bool is_damaged = true;
  try {
    const Input input = session_.open(save.address);
    input.set_role(LENS_INPUT_DROPPED);
    step = logged_step(input.facts());
    is_damaged = input.error_count() > 0;
    input.conclude();
    // accelerate records 0 in every save.
    if (!(step > 0.0)) step = number_after(save.name, step_words);
    if (!step && !save.is_last && !is_damaged) step = counted_updates(session_, save.address);
  } catch (const Error& error) {
    // It is met again in its turn.
    if (error.status() >= LENS_CANCELLED) throw;
  }
  if (!step) step = number_after(save.name, step_words);
  const bool is_numbered = number_in(save.name).has_value();
  if (!step) return save.is_last || (is_damaged && is_numbered) ? INFINITY : is_numbered ? -1 : -2;
  return *step + (save.is_last ? 0.5 : is_numbered ? 0.25 : 0);
}

std::optional<Candidate> Queue::next() {
  std::erase_if(lines_, [](const Line& line) { return line.saves.empty(); });
  if (lines_.empty()) return std::nullopt;
  for (Line& line : lines_) {
    if (!line.urgency && lines_.size() > 1) line.urgency = urgency_of(line.saves.back());
  }
  Line& line = *std::ranges::max_element(lines_, {}, &Line::urgency);
  Candidate newest = std::move(line.saves.back());
  line.saves.pop_back();
  line.urgency.reset();
  return newest;
}

}  // namespace lens::resume
