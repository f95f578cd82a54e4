#include "formats/orbax/step.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/item.hpp"
#include "formats/orbax/json.hpp"

namespace orbax {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view temporary_mark = ".orbax-checkpoint-tmp";
constexpr std::size_t max_items = 256;

std::string last_segments(std::string path, int count) {
  path.erase(path.find_last_not_of('/') + 1);
  std::size_t start = path.size();
  while (count-- > 0 && start != 0 && start != std::string::npos) start = path.rfind('/', start - 1);
  return path.substr(start == std::string::npos ? 0 : start);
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

struct StepRecord {
  std::map<std::string, Handler> handlers;  // by item
  Handler own_handler = Handler::tree;      // if the folder is itself the item
  Failure failure;
  std::optional<Fault> unfinished;
};

StepRecord read_step_record(const Folder& step) {
  StepRecord record;
  const auto unfinished = [&](const std::string& why) {
    record.unfinished.emplace(
        lens::Finding{.rule = lens::rule_id::unfinished_save,
                      .message = "the save was interrupted or is still running: " + why,
                      .advice = "Orbax will not restore it. Wait for the save to end, or go back to the previous step.",
                      .file = step.name()});
  };
  if (const auto file = step.guess(step_file)) {
    record.failure = attempt(file->name(), [&] {
      const Json metadata = read_object(*file);
      const Json& handlers = metadata["item_handlers"];
      for (const Json& item : handlers.members()) record.handlers[std::string(item.key())] = handler_named(item.text());
      if (!handlers.text().empty()) record.own_handler = handler_named(handlers.text());
      if (metadata["init_timestamp_nsecs"] && !metadata["commit_timestamp_nsecs"] && !step.guess(commit_file)) {
        unfinished(fmt::format("{} records no commit, and there is no {}", step_file, commit_file));
      }
    });
    if (!record.failure.unsupported.empty()) throw lens::unsupported(record.failure.unsupported);
  }
  // An item's folder lies in its step's.
  if (last_segments(step.name(), 2).find(temporary_mark) != std::string::npos) {
    unfinished(fmt::format("the folder still has '{}' in its name", temporary_mark));
  }
  return record;
}

// The folders of a step's trees, whether or not they exist.
Names trees_of(const Folder& step, const StepRecord& record) {
  if (std::max(record.handlers.size(), step.folders().size()) > max_items) {
    throw lens::unsupported(fmt::format("{} has more than the limit of {} items. Name one.", step.name(), max_items));
  }
  Names items = step.is_listed() || record.handlers.empty() ? found_items(step, max_items) : Names();
  for (const auto& [name, handler] : record.handlers) {
    if (std::ranges::count(items, name, final_name) > 0) continue;
    const bool may_be_unseen = !step.is_listed() && handler == Handler::custom;
    if (handler == Handler::tree || (may_be_unseen && is_item(step.below(name)))) items.push_back(name);
  }
  std::ranges::sort(items);
  return items;
}

void lacks_item(const Folder& step, const std::string& name, Reading& reading) {
  reading.lacks(step.name_of(name), fmt::format("{} names the item '{}', which is absent", step_file, name));
}

void add_trees(const Folder& step, const Names& items, Reading& reading) {
  for (const std::string& name : items) {
    const Folder item = step.below(name);
    if (is_item(item) || !item.folders().empty()) {
      add_item(item, items.size() > 1 ? final_name(name) + '.' : "", reading);
    } else {
      lacks_item(step, name, reading);
    }
  }
}

// Older steps have no record of their items. Those that Orbax's own handlers wrote are known by their one file.
void add_unrecorded_items(const Folder& step, const Names& trees, Reading& reading) {
  for (const std::string& name : step.folders()) {
    const auto holds_only = [&](std::string_view file) {
      return passes_below(step, name, [&](const Folder& item) {
        const Names& files = item.files();
        return item.folders().empty() && item.lists(file) && files.size() == (item.lists(commit_file) ? 2U : 1U);
      });
    };
    if (std::ranges::count(trees, name) > 0) continue;
    if (holds_only("metadata") || holds_only("metrics")) {
      add_other_item(step.below(name), Handler::json, name + '.', reading);
    } else if (holds_only(aggregate_file)) {
      add_item(step.below(name), name + '.', reading);
    }
  }
}

void add_other_items(const Folder& step, const StepRecord& record, const Names& trees, Reading& reading) {
  if (record.handlers.empty()) return add_unrecorded_items(step, trees, reading);
  bool may_hold_weights = !trees.empty();
  for (const auto& [name, handler] : record.handlers) {
    if (std::ranges::count(trees, name, final_name) > 0) continue;
    may_hold_weights = may_hold_weights || handler == Handler::custom;
    if (handler == Handler::custom) reading.census.add(name);
    const bool is_there =
        (!step.is_listed() || step.lists(name)) && add_other_item(step.below(name), handler, name + '.', reading);
    // A custom handler need not write anything, and an object store has no empty folders.
    if (!is_there && handler != Handler::custom) lacks_item(step, name, reading);
  }
  if (may_hold_weights) return;
  reading.faults.add(
      Fault({.rule = lens::rule_id::no_tensors, .message = "the step has no item with weights", .file = step.name()}));
}

}  // namespace

std::string final_name(const std::string& name) { return name.substr(0, name.find(temporary_mark)); }

bool is_save(const Folder& folder) {
  if (is_item(folder) || has_step_file(folder)) return true;
  // Every model folder on a web server gets here, and each guess costs a request.
  const std::string name = last_segments(folder.name(), 1);
  const bool may_be_step = folder.is_listed() || (!name.empty() && name.back() >= '0' && name.back() <= '9');
  return may_be_step && !found_items(folder, max_searched).empty();
}

bool is_unfinished(const Folder& step) { return read_step_record(step).unfinished.has_value(); }

void refuse_several(const Folder& folder, const Names& saves) {
  if (saves.size() < 2) return;
  throw lens::unsupported(fmt::format("{} holds several checkpoints, such as {} and {}. Name the ones to check.",
                                      folder.name(), saves[0], saves[1]));
}

void add_save(const Folder& folder, lens::Catalog& catalog) {
  const StepRecord record = read_step_record(folder);
  Reading reading{.catalog = catalog, .unfinished = record.unfinished};
  if (record.failure.fault) reading.faults.add(*record.failure.fault);
  if (record.unfinished) reading.faults.add(*record.unfinished);
  const bool is_one_item = is_item(folder);
  const Names trees = is_one_item ? Names() : trees_of(folder, record);
  if (!is_one_item && !has_step_file(folder)) {
    // Each save has one such record, so these are not the items of one.
    Names saves = trees;
    std::erase_if(saves, [&](const std::string& name) { return !has_step_file(folder.below(name)); });
    if (!saves.empty()) refuse_several(folder, trees);
    if (!saves.empty()) return add_save(folder.below(saves.front()), catalog);
  }
  for (const std::string_view name : {step_file, commit_file}) {
    if (folder.lists(name)) catalog.add_file(folder.path_of(name), LENS_FILE_PART);
  }
  if (!is_one_item && record.own_handler != Handler::tree) {
    if (!add_other_item(folder, record.own_handler, "", reading)) lacks_item(folder, "", reading);
    if (record.own_handler != Handler::custom) catalog.mark_side();
  } else if (trees.empty() && (is_one_item || record.handlers.empty())) {
    add_item(folder, "", reading);
  } else {
    add_trees(folder, trees, reading);
    add_other_items(folder, record, trees, reading);
  }
  reading.census.judge(folder.name(), catalog);
  reading.faults.report(catalog);
  if (const auto count = reading.filled_chunk_count) catalog.add_fact("chunks_of_fill_value", std::to_string(count));
}

}  // namespace orbax
