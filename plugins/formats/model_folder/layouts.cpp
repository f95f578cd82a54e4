#include "layouts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "choice.hpp"
#include "common/file_names/file_names.hpp"
#include "shards.hpp"

namespace model_folder {
namespace {

using Kind = Candidate::Kind;

constexpr const char* optimizer_file = "optimizer.pt";

// Where the store cannot list, each name costs a request, so rarer ones are asked for only if need be.
void look_for_weights(Folder& folder, Names first) {
  first.insert(first.end(), {"model.safetensors.index.json", "model.safetensors"});
  const std::vector<Names> rounds{
      std::move(first),
      {"pytorch_model.bin.index.json", "pytorch_model.bin", "diffusion_pytorch_model.safetensors.index.json",
       "diffusion_pytorch_model.safetensors", "adapter_model.safetensors", "adapter_config.json"},
      {"diffusion_pytorch_model.bin.index.json", "diffusion_pytorch_model.bin", "adapter_model.bin",
       "consolidated.safetensors", "model.fp16.safetensors", "diffusion_pytorch_model.fp16.safetensors"}};
  for (const Names& names : rounds) {
    folder.look_for(names);
    if (folder.has(pipeline_file) || !rank_candidates(folder.files()).empty()) return;
  }
  folder.throw_if_denied();
}

bool has_no_shards(const Folder& folder, const Candidate& index) {
  const auto source = folder.open(index.files.front());
  if (!source) return false;
  const Names shards = shards_of(read_index(*source));
  return !shards.empty() && std::ranges::all_of(shards, [&](const std::string& shard) {
    return stays_inside(shard) && shard.find('/') == std::string::npos && !folder.has(shard);
  });
}

Candidate choose(const Folder& folder, std::vector<Candidate> ranked) {
  while (folder.is_listed() && ranked.front().kind == Kind::index) {
    const auto stand_in = std::find_if(ranked.begin() + 1, ranked.end(),
                                       [&](const Candidate& other) { return may_stand_in_for(other, ranked.front()); });
    if (stand_in == ranked.end() || !has_no_shards(folder, ranked.front())) break;
    ranked.erase(ranked.begin(), stand_in);
  }
  if (ranked.size() == 1 || clearly_beats(ranked[0], ranked[1])) return ranked.front();
  Names rivals{ranked.front().files.front()};
  for (std::size_t i = 1; i < ranked.size() && !clearly_beats(ranked.front(), ranked[i]); ++i) {
    rivals.push_back(ranked[i].files.front());
  }
  throw lens::unsupported(fmt::format("{} holds several checkpoints: {}. Name the ones to check, each as a target.",
                                      folder.name(), listed(rivals)));
}

// Returns the files that it has accounted for.
Names add_candidate(Folder& folder, const Candidate& chosen, const std::string& prefix) {
  const std::string& file = chosen.files.front();
  if (chosen.kind == Kind::numbered) {
    add_numbered(folder, chosen.files, prefix);
    return chosen.files;
  }
  if (const auto source = chosen.kind == Kind::index ? folder.open(file) : std::nullopt) {
    // An index that yields nothing is opened as a file below, where a plugin may know what it really is.
    if (const Index index = read_index(*source); !index.promises.empty()) {
      Names files = add_indexed(folder, source->name(), index, prefix);
      files.push_back(file);
      return files;
    }
  }
  add_single(folder, file, prefix);
  return chosen.files;
}

// Scheduler states and training arguments hold no tensors, so naming one as a target would only give `no-tensors`.
const char* why_not_the_model(const std::string& trainer_file) {
  return trainer_file.starts_with("optimizer") ? "the optimizer's state, not the model; name it to check it"
                                               : "the trainer's state, which holds no weights";
}

void leave_out(const Folder& folder, const Names& files, const std::string& reason) {
  for (const std::string& file : files) {
    if (!file_names::is_weights(file) && !file_names::is_index(file)) continue;
    folder.catalog().add_left_out(folder.path_of(file), is_trainer_state(file) ? why_not_the_model(file) : reason);
  }
}

// A folder with an index holds only what the index lists.
bool has_optimizer_beside(const Folder& folder, const Candidate& chosen) {
  return folder.has(trainer_state_file) && folder.has(optimizer_file) && chosen.kind != Kind::index &&
         chosen.files.front() != optimizer_file;
}

void add_progress(const Folder& folder) {
  const auto state = folder.has(trainer_state_file) ? folder.open(trainer_state_file) : std::nullopt;
  if (!state) return;
  for (const auto& [key, json] : read_progress(*state)) folder.catalog().add_fact(key, json);
}

void add_model(Folder& folder, std::vector<Candidate> ranked, const std::string& prefix) {
  const Candidate chosen = choose(folder, std::move(ranked));
  Names used = add_candidate(folder, chosen, prefix);
  if (has_optimizer_beside(folder, chosen)) {
    add_single(folder, optimizer_file, prefix + "optimizer.");
    used.emplace_back(optimizer_file);
  }
  const std::set<std::string> accounted(used.begin(), used.end());
  Names others = folder.files();
  std::ranges::copy(folder.files_one_level_down(), std::back_inserter(others));
  std::erase_if(others, [&](const std::string& file) { return accounted.contains(file); });
  leave_out(folder, others,
            fmt::format(fmt::runtime(chosen.kind == Kind::index ? "not listed in {}" : "{} was read instead"),
                        chosen.files.front()));
}

void add_component(const Folder& pipeline, const std::string& name) {
  Folder folder = pipeline.below(name);
  look_for_weights(folder, {"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors"});
  std::vector<Candidate> ranked = rank_candidates(folder.files());
  if (!ranked.empty()) return add_model(folder, std::move(ranked), name + '.');
  pipeline.catalog().add(lens::Finding{
      .rule = "missing-shard",
      .message = fmt::format("{} names the component '{}', but its folder holds no weights.", pipeline_file, name),
      .file = pipeline.name_of(name)});
}

bool is_hub_cache(const Folder& folder) {
  return std::ranges::count(folder.subfolders(), "snapshots") > 0 && rank_candidates(folder.files()).empty();
}

Folder current_snapshot(const Folder& cache) {
  constexpr std::size_t max_ref_bytes = 256;
  const Folder snapshots = cache.below("snapshots");
  const Names& commits = snapshots.subfolders();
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

void add_architecture(const Folder& folder) {
  for (const char* name : {"config.json", "adapter_config.json"}) {
    const auto config = folder.has(name) ? folder.open(name) : std::nullopt;
    if (!config) continue;
    for (const auto& [key, json] : read_architecture(*config)) folder.catalog().add_fact("config." + key, json);
    return;
  }
}

void add_pipeline(const Folder& folder, const lens::Source& model_index) {
  constexpr std::size_t max_components = 256;
  const Pipeline pipeline = read_pipeline(model_index);
  if (pipeline.components.size() > max_components) {
    throw lens::unsupported(fmt::format("{} names more than {} components, which is the limit. Name their folders.",
                                        model_index.name(), max_components));
  }
  if (pipeline.fault) folder.catalog().add(*pipeline.fault);
  for (const std::string& name : pipeline.components) {
    if (stays_inside(name)) {
      add_component(folder, name);
    } else {
      folder.catalog().add(lens::Finding{
          .rule = "malformed",
          .message = fmt::format("The component '{}' lies outside the pipeline's folder. It was not read.", name),
          .file = model_index.name()});
    }
  }
  Names others = folder.files();
  for (const std::string& path : folder.files_one_level_down()) {
    if (std::ranges::count(pipeline.components, path.substr(0, path.find('/'))) == 0) others.push_back(path);
  }
  leave_out(folder, others, fmt::format("not a component in {}", pipeline_file));
}

void add_folder(Folder folder) {
  if (is_hub_cache(folder)) folder = current_snapshot(folder);
  look_for_weights(folder, {"config.json", pipeline_file});
  std::vector<Candidate> ranked = rank_candidates(folder.files());
  const bool has_index = !ranked.empty() && ranked.front().kind == Kind::index;
  if (const auto model_index = !has_index && folder.has(pipeline_file) ? folder.open(pipeline_file) : std::nullopt) {
    return add_pipeline(folder, *model_index);
  }
  if (ranked.empty() && folder.is_listed()) {
    throw lens::unsupported(folder.name() + " holds no weight files. Download them, or name the folder that has them.");
  }
  if (ranked.empty()) {
    throw lens::not_found(
        folder.name() +
        " is not a file, and no weights of a usual name lie below it. Check the address, or name the file.");
  }
  add_progress(folder);
  add_architecture(folder);
  add_model(folder, std::move(ranked), "");
}

}  // namespace model_folder
