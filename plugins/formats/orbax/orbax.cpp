// Orbax checkpoints, and which save a folder stands for: a step holds items, and a run holds steps.
// docs/formats/orbax.md says what is read.
#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/export.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "formats/orbax/item.hpp"
#include "formats/orbax/json.hpp"
#include "formats/orbax/step.hpp"
#include "lib/file_names/waiting_formats.hpp"

namespace orbax {
namespace {

constexpr std::string_view run_file = "metadata/_ROOT_METADATA";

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

// A CheckpointManager reads it as it opens the run.
void check_run_metadata(const Folder& run, lens::Catalog& catalog) {
  if (!run.has_folder("metadata")) return;
  const Folder folder = run.below("metadata");
  Reading reading{.catalog = catalog};
  for (const char* name : {"_ROOT_METADATA", "metadata"}) reading.check(folder, name, read_object);
  reading.faults.report(catalog);
}

void add_latest_step(const Folder& run, lens::Catalog& catalog) {
  const std::vector<StepName> steps = steps_in(run);
  for (const StepName& step : steps) {
    if (step.family != steps.front().family) refuse_several(run, {steps.front().folder, step.folder});
  }
  const auto finished =
      std::ranges::find_if(steps, [&](const StepName& step) { return !is_unfinished(run.below(step.folder)); });
  const auto chosen = finished != steps.end() ? finished : steps.begin();
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step == chosen) continue;
    catalog.add_file(run.path_of(step->folder), LENS_FILE_ALTERNATIVE,
                     step < chosen ? "an unfinished save" : fmt::format("{} is the latest step", chosen->folder));
  }
  check_run_metadata(run, catalog);
  catalog.add_fact(lens::metadata_key::step, std::to_string(chosen->number));
  const Folder step = run.below(chosen->folder);
  if (!is_save(step) || run_in(step)) return add_save(step, catalog);
  // As a folder of its own, so that what else lies in it is read as if it had been named.
  catalog.adopt(catalog.open_folder(run.path_of(chosen->folder)));
}

bool is_unlisted_run(const Folder& folder) {
  const auto file = folder.is_listed() ? std::nullopt : folder.guess(run_file);
  return file && file->read_some(0, 1) == "{";
}

bool holds_checkpoint(const Folder& folder) { return is_save(folder) || run_in(folder) || is_unlisted_run(folder); }

// An item, all items of a step, or those of a run's latest finished step.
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

struct Orbax {
  static constexpr const char* id = "orbax";
  static constexpr const char* description = "An Orbax checkpoint of JAX: zarr 2 or 3, with or without OCDBT";
  static constexpr std::array file_types{file_names::orbax_markers, file_names::orbax_support};

  // One of its own files stands for the folder that holds it.
  static bool stands_for_folder(const lens::Target& file) {
    const std::string name = file.file_name();
    return name == tree_file || name == step_file || name == manifest_file;
  }

  static std::uint32_t probe(const lens::Target& target) {
    const bool is_match = target.is_folder() ? holds_checkpoint(Folder(target)) : stands_for_folder(target);
    return is_match ? LENS_MATCH_LIKELY : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    if (!target.is_folder() && !stands_for_folder(target)) {
      throw lens::unsupported(target.name() + " is a file, and an Orbax checkpoint is a folder. Name the folder.");
    }
    add_checkpoint(Folder(target), catalog);
  }
};

}  // namespace
}  // namespace orbax

LENS_PLUGIN("orbax", "Reads Orbax checkpoints", lens::format<orbax::Orbax>())
