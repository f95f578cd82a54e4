#include "inventory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <lens/sdk/export.hpp>

#include "companions.hpp"
#include "guesses.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/ranks/ranks.hpp"
#include "subfolders.hpp"
#include "weights.hpp"

namespace model_folder {
namespace {

constexpr std::size_t max_folders = 10'000;
constexpr std::size_t max_depth = 16;

// How a folder stands to those above it.
struct Visit {
  Place place = {};
  std::size_t depth = 0;
  bool is_declared = false;  // or named like a folder of settings
  bool has_model_above = false;
  bool is_tag_of_model = false;  // DeepSpeed's subfolder, beside weights for a loader
};

bool is_weights_or_index(const Folder& folder, const std::string& file) {
  return file_names::is_weights(file, folder.file_types()) || file_names::is_index(file, folder.file_types());
}

bool has_weights_or_index(const Folder& folder, const Names& files) {
  return std::ranges::any_of(files, [&](const std::string& file) { return is_weights_or_index(folder, file); });
}

Summary summary_of(const ranks::Found& found) {
  return {.model = found.model, .trainer_state = found.state, .rank_files = found.model || found.state};
}

void report_missing(const Folder& folder, const std::string& name, const std::string& message) {
  folder.catalog().add(
      lens::Finding{.rule = lens::rule_id::missing_shard, .message = message, .file = folder.name_of(name)});
}

class Walk {
 public:
  Summary add(Folder& folder, const Visit& visit) {
    if (++folders_ > max_folders || visit.depth > max_depth) {
      throw lens::unsupported(
          fmt::format("{} lies past the limit of {} subfolders, {} deep. Name the folder of one checkpoint.",
                      folder.name(), max_folders, max_depth));
    }
    const bool is_target = visit.depth == 0;
    ask_for_markers(folder);
    const std::optional<lens::Part> whole = folder.open_as_part();
    const bool is_only_state = whole && whole->is_side();
    if (whole) {
      adopt(folder.catalog(), *whole, visit.place);
    } else {
      guess_files(folder);
      if (is_target && !folder.is_listed() && !folder.files().empty())
        lens::note(folder.name() + " cannot be listed, so only files with the usual names are checked");
    }

    Names companions = folder.files_left();
    const bool is_used = is_target || whole || visit.is_declared || has_weights_or_index(folder, companions);
    std::erase_if(companions, [&](const std::string& file) { return !is_used || !is_companion(file); });
    const Document declared = add_companions(folder, companions);
    if (is_target) {
      for (const auto& [key, json] : declared.metadata) folder.catalog().add_fact(key, json);
    }

    const bool is_pipeline = folder.has_file(pipeline_file) && !whole && !file_names::has_index(folder);
    Summary summary;
    if (is_pipeline) {
      summary.model = true;
    } else {
      const bool is_model = (whole && !is_only_state) || visit.is_tag_of_model;
      const ranks::Found joined =
          ranks::add_files(folder, folder.catalog(),
                           {visit.place.prefix, visit.place.is_side,
                            is_model || has_model_for_a_loader(folder.files(), folder.file_types())});
      summary = add_weights(
          folder, {visit.place, declared.weights_file, is_model || joined.model, is_target, declared.names_a_class});
      summary |= summary_of(joined);
      summary |= add_tag(folder, visit, summary.model);
      add_odd_names(folder, visit.place);
      summary.trainer_state |= is_only_state;
      check_adapter(folder, summary);
      if (!visit.place.is_side) add_declarations(folder.catalog(), declared, summary.loaded);
    }
    summary.trainer_state |= folder.has_file(trainer_state_file);
    summary |= add_components(folder, declared.components, visit, summary);
    if (is_pipeline) enter_undeclared(folder);
    summary |= add_subfolders(folder, visit, summary, is_target && companions.empty() && !summary.any());
    summary.unknown_files |= has_unknown_files(folder);
    for (const Names* names : {&folder.files(), &folder.hidden()}) {
      for (const std::string& name : *names) {
        if (!folder.is_entered(name)) folder.enter(name, LENS_FILE_UNRELATED);
      }
    }
    return summary;
  }

  // Those that were met where no model was.
  [[nodiscard]] const Names& saves() const { return saves_; }

 private:
  static Visit below(const Visit& visit, std::string path, bool is_declared, bool has_model) {
    const bool is_state = file_names::is_trainer_state(path) || (has_model && path.starts_with("pytorch_model_fsdp"));
    std::ranges::replace(path, '/', '.');
    return {{visit.place.prefix + path + '.', visit.place.is_side || is_state},
            visit.depth + 1,
            is_declared,
            visit.has_model_above || has_model};
  }

  // Its tensors are the folder's own, so they get no prefix.
  Summary add_tag(const Folder& folder, const Visit& visit, bool has_model) {
    const std::string tag = ranks::find_tag(folder, folder.catalog());
    if (tag.empty() || !visited_.insert(folder.path_of(tag)).second) return {};
    Folder inside = folder.below(tag);
    return add(inside, {visit.place, visit.depth + 1, false, visit.has_model_above || has_model, has_model});
  }

  // transformers loads an adapter wherever it finds its config.
  static void check_adapter(const Folder& folder, const Summary& summary) {
    const auto is_adapter = [&](const std::string& file) {
      return file.starts_with("adapter_model") && is_weights_or_index(folder, file);
    };
    if (summary.model && folder.has_file("adapter_config.json") && folder.has_file("config.json") &&
        std::ranges::none_of(folder.files(), is_adapter)) {
      folder.catalog().add(lens::Finding{
          .rule = lens::rule_id::missing_shard,
          .message =
              "adapter_config.json makes transformers load an adapter, and there is no adapter_model.safetensors.",
          .advice = "Fetch the adapter. If it was merged into the model, delete adapter_config.json.",
          .file = folder.name_of("adapter_model.safetensors")});
    }
  }

  Summary add_components(const Folder& folder, const std::vector<Component>& components, const Visit& visit,
                         const Summary& own) {
    Summary summary;
    bool lacks_own = false;
    for (const auto& [path, has_weights, declared_in] : components) {
      if (path.empty()) {
        lacks_own |= has_weights && !own.model;
        continue;
      }
      if (!stays_inside(path)) {
        folder.catalog().add(lens::Finding{
            .rule = lens::rule_id::malformed,
            .message = fmt::format("The component '{}' lies outside the model's folder. It was not read.", path),
            .file = folder.name_of(declared_in),
            .key = "component"});
        continue;
      }
      if (!visited_.insert(folder.path_of(path)).second) continue;
      const bool may_exist = !folder.is_listed() || folder.has_folder(path.substr(0, path.find('/')));
      Summary found;
      if (may_exist) {
        Folder component = folder.below(path);
        Visit inside = below(visit, path, true, false);
        inside.place.is_side = visit.place.is_side;
        if (has_weights || component.is_listed()) {
          found = add(component, inside);
        } else {
          guess_companions(component);
          add_declarations(folder.catalog(), add_companions(component, component.files()), {inside.place.prefix});
        }
      }
      if (has_weights && !found.model) {
        report_missing(folder, path,
                       fmt::format("{} names the component '{}', but its folder holds no weights.", declared_in, path));
      }
      summary.model |= has_weights || found.model;
    }
    if (lacks_own && summary.model) {
      report_missing(folder, "model.safetensors",
                     fmt::format("{} names a module in the folder itself, which holds no weights.", modules_file));
    }
    return summary;
  }

  // A pipeline loads its components and nothing else. The rest is usually the same in one file, or a spare.
  void enter_undeclared(const Folder& folder) const {
    const std::string reason = fmt::format("not a component in {}", pipeline_file);
    for (const std::string& file : folder.files_left()) {
      if (is_weights_or_index(folder, file)) folder.enter(file, LENS_FILE_ALTERNATIVE, reason);
    }
    const Names subfolders = subfolders_left(folder);
    folder.list_ahead(subfolders);
    for (const std::string& name : subfolders) {
      const bool has_weights = has_weights_or_index(folder, folder.below(name).files());
      folder.enter(name, has_weights ? LENS_FILE_ALTERNATIVE : LENS_FILE_UNRELATED, has_weights ? reason : "");
    }
  }

  [[nodiscard]] Names subfolders_left(const Folder& folder) const {
    Names left = folder.folders();
    std::erase_if(left, [&](const std::string& name) {
      return folder.is_entered(name) || visited_.contains(folder.path_of(name));
    });
    return left;
  }

  // `is_bare`: nothing in the folder says that its subfolders belong together.
  Summary add_subfolders(const Folder& folder, const Visit& visit, const Summary& own, bool is_bare) {
    Names names = subfolders_left(folder);
    // Parts first: whether the others are alternatives depends on there being a model.
    std::ranges::stable_sort(names, {}, kind_of_subfolder);
    Names parts = names;
    std::erase_if(parts, [](const std::string& name) { return kind_of_subfolder(name) != Subfolder::part; });
    folder.list_ahead(parts);
    Summary summary = own;
    Names models;
    for (const std::string& name : names) {
      const Summary found = add_subfolder(folder, name, visit, summary);
      // An actor and its critic are one save.
      if (found.model && !(found.rank_files && lens::has_word("actor critic", name))) models.push_back(name);
      if (is_bare && models.size() > 1) {
        throw lens::unsupported(
            fmt::format("{} holds several checkpoints, such as {} and {}. Name the ones to check, or add --recursive "
                        "to `lens analyze`.",
                        folder.name(), models[0], models[1]));
      }
      summary |= found;
    }
    return summary;
  }

  Summary add_subfolder(const Folder& folder, const std::string& name, const Visit& visit, const Summary& so_far) {
    const bool has_model = so_far.model || visit.has_model_above;
    const Subfolder kind = kind_of_subfolder(name);
    if (kind == Subfolder::logs && (has_model || so_far.any() || name == "lost+found")) {
      folder.enter(name, LENS_FILE_UNRELATED);
      return {};
    }
    if (kind == Subfolder::export_of_model && has_model) {
      folder.enter(name, LENS_FILE_ALTERNATIVE, "the model in another format");
      return {};
    }
    if (kind == Subfolder::other_save) {
      folder.enter(name, LENS_FILE_ALTERNATIVE, "another save");
      if (!has_model) saves_.push_back(folder.path_of(name));
      return {};
    }
    std::optional<Folder> subfolder;
    try {
      subfolder = folder.below(name);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_UNAVAILABLE) throw;
      folder.enter(name, LENS_FILE_PART, "it cannot be listed");
      folder.catalog().add_unchecked(error.what());
      return {};
    }
    if (!subfolder->is_listed()) {
      folder.catalog().add_unchecked(fmt::format(
          "{} cannot be listed, and may hold a part of the model. Check your access to it.", subfolder->name()));
    }
    if (name == "huggingface" && so_far.model && so_far.rank_files &&
        has_weights_or_index(folder, subfolder->files())) {
      folder.enter(name, LENS_FILE_ALTERNATIVE, "the model in another format");
      return {};
    }
    const Visit inside = below(visit, name, holds_companions(name), so_far.model);
    Summary found = add(*subfolder, inside);
    if (inside.place.is_side) found = {.trainer_state = found.any()};
    return found;
  }

  std::size_t folders_ = 0;
  std::set<std::string> visited_;  // components and tags
  Names saves_;
};

bool is_hub_cache(const Folder& folder) {
  return folder.has_folder("snapshots") && !has_weights_or_index(folder, folder.files());
}

Folder current_snapshot(const Folder& cache) {
  constexpr std::size_t max_ref_bytes = 256;
  const Folder snapshots = cache.below("snapshots");
  const Names& commits = snapshots.folders();
  if (const auto ref = cache.open("refs/main")) {
    std::string commit = ref->read_some(0, max_ref_bytes);
    commit.erase(commit.find_last_not_of(" \r\n") + 1);
    if (std::ranges::count(commits, commit) > 0) return snapshots.below(commit);
  } else if (commits.size() == 1) {
    return snapshots.below(commits.front());
  }
  throw lens::unsupported(
      fmt::format("{} has no refs/main that names one of its snapshots ({}). Name a snapshot's folder.", cache.name(),
                  commits.empty() ? "there is none" : listed(commits)));
}

}  // namespace

void add_folder(Folder folder) {
  if (is_hub_cache(folder)) folder = current_snapshot(folder);
  Walk walk;
  const Summary summary = walk.add(folder, {});
  if (!walk.saves().empty()) {
    throw lens::unsupported(
        fmt::format("{} holds the saves of a run: {}. Name one, or check them all with `lens drift`.", folder.name(),
                    listed(walk.saves())));
  }
  if (summary.model) return;
  // Without a listing, the model may lie there under a name of its own.
  if (!folder.is_listed()) {
    throw lens::not_found(
        folder.name() +
        " is not a file, and no weights of a usual name lie below it. Check the address, or name the file.");
  }
  if (!summary.trainer_state) {
    // A file of no known kind may hold weights that lens has no reader for.
    throw lens::Error(
        summary.unknown_files ? LENS_UNSUPPORTED : LENS_NOT_FOUND,
        folder.name() +
            " holds no checkpoint: it has no weight files. Download them, or name the folder that has them.");
  }
  folder.catalog().add(lens::Finding{
      .rule = lens::rule_id::no_tensors,
      .message = "The folder holds a trainer's state, but no model.",
      .advice = "Look for the weights at the source. If they were never written, go back to the previous save.",
      .file = folder.name()});
}

}  // namespace model_folder
