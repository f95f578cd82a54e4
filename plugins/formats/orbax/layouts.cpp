#include "formats/orbax/layouts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/item.hpp"
#include "formats/orbax/json.hpp"

namespace orbax {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view temporary_mark = ".orbax-checkpoint-tmp";
constexpr std::string_view commit_file = "commit_success.txt";
constexpr std::string_view run_file = "metadata/_ROOT_METADATA";
constexpr std::size_t max_items = 256;
// Any folder that no common format claims is searched, so not all of a large one.
constexpr std::size_t max_searched = 16;

std::string final_name(const std::string& name) { return name.substr(0, name.find(temporary_mark)); }

std::string last_segments(std::string path, int count) {
  path.erase(path.find_last_not_of('/') + 1);
  std::size_t start = path.size();
  while (count-- > 0 && start != 0 && start != std::string::npos) start = path.rfind('/', start - 1);
  return path.substr(start == std::string::npos ? 0 : start);
}

// A closed folder, such as lost+found, must not stop the search beside it.
template <class Test>
bool passes_below(const Folder& folder, const std::string& name, Test test) {
  try {
    return test(folder.below(name));
  } catch (const lens::Error& error) {
    if (error.status() != LENS_UNAVAILABLE || folder.name().find("://") != std::string::npos) throw;
    return false;
  }
}

struct StepName {
  std::string folder;
  std::string family;  // what stands before the number
  std::uint64_t number;
};

// "100", "checkpoint_100" or "100.orbax-checkpoint-tmp-7". The latest comes first.
std::vector<StepName> step_names(const Folder& run) {
  std::vector<StepName> steps;
  for (const std::string& folder : run.folders()) {
    const std::string name = final_name(folder);
    const std::size_t start = name.find_last_not_of("0123456789") + 1;
    if (start == name.size() || name.size() - start > 18) continue;
    if (start > 0 && name[start - 1] != '_' && name[start - 1] != '-') continue;
    steps.push_back({folder, name.substr(0, start), std::stoull(name.substr(start))});
  }
  std::ranges::stable_sort(steps, std::greater(), &StepName::number);
  return steps;
}

// Without a record of a step's items, they are the subfolders that look like one.
Names found_items(const Folder& step, std::size_t most) {
  Names names = step.folders();
  if (!step.is_listed()) {
    for (const char* name : {"items", "default", "state", "params", "pytree"}) {
      if (step.guess(fmt::format("{}/{}", name, tree_file))) names.emplace_back(name);
    }
  }
  names.resize(std::min(names.size(), most));
  std::erase_if(names, [&](const std::string& name) { return !passes_below(step, name, is_item); });
  return names;
}

bool is_save(const Folder& folder) {
  if (is_item(folder) || has_step_file(folder)) return true;
  // Every model folder on a web server gets here, and each guess costs a request.
  const std::string name = last_segments(folder.name(), 1);
  const bool may_be_step = folder.is_listed() || (!name.empty() && name.back() >= '0' && name.back() <= '9');
  return may_be_step && !found_items(folder, max_searched).empty();
}

// The steps of each family of names in which one of the latest is a save.
std::vector<StepName> steps_in(const Folder& run) {
  std::vector<StepName> steps = step_names(run);
  std::set<std::string> families;
  for (std::size_t i = 0; i < std::min(steps.size(), max_searched); ++i) {
    if (families.contains(steps[i].family) || !passes_below(run, steps[i].folder, is_save)) continue;
    families.insert(steps[i].family);
  }
  std::erase_if(steps, [&](const StepName& step) { return !families.contains(step.family); });
  return steps;
}

// MaxText keeps its steps in "checkpoints".
std::optional<Folder> run_in(const Folder& folder) {
  if (is_item(folder) || has_step_file(folder)) return std::nullopt;
  if (!steps_in(folder).empty()) return folder;
  const auto has_steps = [](const Folder& run) { return !steps_in(run).empty(); };
  if (folder.lists("checkpoints") && passes_below(folder, "checkpoints", has_steps)) return folder.below("checkpoints");
  return std::nullopt;
}

struct StepRecord {
  std::map<std::string, std::string> handlers;  // by item
  Trouble trouble;
  std::optional<Fault> unfinished;
};

StepRecord read_step_record(const Folder& step) {
  StepRecord record;
  const auto unfinished = [&](const std::string& why) {
    record.unfinished.emplace(
        lens::Finding{.rule = "unfinished-save",
                      .message = "the save was interrupted or is still running: " + why,
                      .advice = "Orbax will not restore it. Wait for the save to end, or go back to the previous step.",
                      .file = step.name()});
  };
  if (const auto file = step.guess(step_file)) {
    record.trouble = attempt(file->name(), [&] {
      const Json metadata = read_object(*file);
      for (const Json& item : metadata["item_handlers"].members) record.handlers[item.key] = item.spelling;
      if (!metadata["init_timestamp_nsecs"].is_null() && metadata["commit_timestamp_nsecs"].is_null() &&
          !step.guess(commit_file)) {
        unfinished(fmt::format("{} records no commit, and there is no {}", step_file, commit_file));
      }
    });
    if (!record.trouble.unsupported.empty()) throw lens::unsupported(record.trouble.unsupported);
  }
  // An item's folder lies in its step's.
  if (last_segments(step.name(), 2).find(temporary_mark) != std::string::npos) {
    unfinished(fmt::format("the folder still has '{}' in its name", temporary_mark));
  }
  return record;
}

bool saves_a_tree(std::string_view handler) {
  return std::ranges::any_of(std::array{"PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler"},
                             [&](const char* name) { return handler.ends_with(name); });
}

// The folders of a step's trees, whether or not they exist.
Names items_of(const Folder& step, const StepRecord& record, lens::Catalog& catalog) {
  if (std::max(record.handlers.size(), step.folders().size()) > max_items) {
    throw lens::unsupported(fmt::format("{} has more than the limit of {} items. Name one.", step.name(), max_items));
  }
  Names items = step.is_listed() || record.handlers.empty() ? found_items(step, max_items) : Names();
  for (const auto& [name, handler] : record.handlers) {
    if (std::ranges::count(items, name, final_name) > 0) continue;
    if (saves_a_tree(handler) || (!step.is_listed() && is_item(step.below(name)))) {
      items.push_back(name);
    } else {
      catalog.add_left_out(step.path_of(name),
                           "not a tree of arrays; saved by " + handler.substr(handler.rfind('.') + 1));
    }
  }
  std::ranges::sort(items);
  return items;
}

void refuse_rivals(const Folder& folder, const Names& rivals) {
  if (rivals.size() < 2) return;
  throw lens::unsupported(fmt::format("{} holds several checkpoints, such as {} and {}. Name the ones to check.",
                                      folder.name(), rivals[0], rivals[1]));
}

void add_items(const Folder& step, const Names& items, Reading& reading) {
  for (const std::string& name : items) {
    const Folder item = step.below(name);
    if (is_item(item) || !item.folders().empty()) {
      add_item(item, items.size() > 1 ? final_name(name) + '.' : "", reading);
    } else if (!reading.unfinished) {
      reading.faults.add(Fault({.rule = "missing-shard",
                                .message = fmt::format("{} names the item '{}', which is absent", step_file, name),
                                .file = step.name_of(name)}));
    }
  }
}

void add_save(const Folder& folder, lens::Catalog& catalog) {
  const StepRecord record = read_step_record(folder);
  Reading reading{.catalog = catalog, .unfinished = record.unfinished};
  if (record.trouble.fault) reading.faults.add(*record.trouble.fault);
  if (record.unfinished) reading.faults.add(*record.unfinished);
  const bool is_one_item = is_item(folder);
  const Names items = is_one_item ? Names() : items_of(folder, record, catalog);
  if (!is_one_item && !has_step_file(folder)) {
    // Each save has one such record, so these are not the items of one.
    Names saves = items;
    std::erase_if(saves, [&](const std::string& name) { return !has_step_file(folder.below(name)); });
    if (!saves.empty()) refuse_rivals(folder, items);
    if (!saves.empty()) return add_save(folder.below(saves.front()), catalog);
  }
  if (!items.empty()) {
    add_items(folder, items, reading);
  } else if (record.handlers.empty()) {
    add_item(folder, "", reading);
  }
  reading.faults.report(catalog);
  if (reading.chunks.filled > 0) catalog.add_fact("chunks_of_fill_value", std::to_string(reading.chunks.filled));
}

void add_latest_step(const Folder& run, lens::Catalog& catalog) {
  const std::vector<StepName> steps = steps_in(run);
  for (const StepName& step : steps) {
    if (step.family != steps.front().family) refuse_rivals(run, {steps.front().folder, step.folder});
  }
  const auto finished = std::ranges::find_if(
      steps, [&](const StepName& step) { return !read_step_record(run.below(step.folder)).unfinished; });
  const auto chosen = finished != steps.end() ? finished : steps.begin();
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step == chosen) continue;
    catalog.add_left_out(run.path_of(step->folder),
                         step < chosen ? "an unfinished save" : fmt::format("{} is the latest step", chosen->folder));
  }
  catalog.add_fact("step", std::to_string(chosen->number));
  add_save(run.below(chosen->folder), catalog);
}

bool is_unlisted_run(const Folder& folder) {
  const auto file = folder.is_listed() ? std::nullopt : folder.guess(run_file);
  return file && file->read_some(0, 1) == "{";
}

}  // namespace

bool holds_checkpoint(const Folder& folder) { return is_save(folder) || run_in(folder) || is_unlisted_run(folder); }

void add_checkpoint(const Folder& folder, lens::Catalog& catalog) {
  if (const auto run = run_in(folder)) return add_latest_step(*run, catalog);
  if (is_save(folder)) return add_save(folder, catalog);
  if (is_unlisted_run(folder)) {
    throw lens::unsupported(fmt::format(
        "{} is the root of an Orbax run, and its server cannot list the steps. Name a step's folder, such as {}.",
        folder.name(), folder.name_of("1000")));
  }
  // If the store refused the guesses, that is the cause, and this throws it.
  if (folder.open(tree_file)) return add_save(folder, catalog);
  throw lens::unsupported(fmt::format("{} holds neither {} nor {}. Name the folder of an Orbax item, step or run.",
                                      folder.name(), tree_file, step_file));
}

}  // namespace orbax
