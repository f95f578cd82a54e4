#include "save.hpp"

#include <atomic>
#include <set>

#include <lens/vocabulary/metadata.hpp>

#include "lib/dotted/dotted.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::training {
namespace {

// A script's own dict, such as {"model": ..., "optimizer": ..., "step": 500}.
const Trainer& unknown_trainer() {
  static const Trainer trainer{.name = "",
                               .step = {{"*", "global_step"}, {"*", "step"}, {"*", "iteration"}, {"*", "iter_num"}}};
  return trainer;
}

// Without an address's query, or a slash at the end.
std::string_view bare(std::string_view name) {
  if (name.find("://") != name.npos) name = name.substr(0, name.find('?'));
  return name.substr(0, name.find_last_not_of('/') + 1);
}

std::string_view last_segment(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

const Json& State::operator[](const std::string& key) const {
  static const Json absent;
  const auto found = values.find(key);
  return found != values.end() ? *found->second : absent;
}

std::string Save::name() const {
  return std::string(last_segment(bare(folder_.empty() ? contents_->checkpoint.name() : folder_)));
}

std::string Save::file_of(std::string_view path) const {
  const std::string target(bare(contents_->checkpoint.name()));
  return contents_->files.empty() || path.empty() ? target : target + '/' + std::string(path);
}

std::vector<std::string_view> Save::files(std::string_view glob) const {
  std::vector<std::string_view> found;
  const std::vector<std::string>& all = contents_->files;
  for (auto file = std::ranges::lower_bound(all, folder_); file != all.end() && file->starts_with(folder_); ++file) {
    const std::string_view path = std::string_view(*file).substr(folder_.size());
    if (trainers::matches(glob, path)) found.push_back(path);
  }
  return found;
}

// Gives `take` each key at or below the place, with its file and its value, if that is a number.
template <class Take>
void Save::for_each_key(const trainers::Place& place, Take take) const {
  for (const State& state : contents_->states) {
    if (!state.path.starts_with(folder_)) continue;
    const std::string_view path = std::string_view(state.path).substr(folder_.size());
    if (std::ranges::count(path, '/') != std::ranges::count(place.file, '/') || !trainers::matches(place.file, path))
      continue;
    for (const Json& entry : state.json.members()) {
      if (trainers::matches(place.key, entry.key(), '.'))
        take(entry.key(), state.path, entry.flag() ? std::optional<double>(entry.is_true()) : entry.number());
    }
  }
  // A tensor has no one file. The name of a subfolder goes before it.
  if (place.file != "*" || place.key.starts_with('*')) return;
  std::string prefix = folder_;
  std::ranges::replace(prefix, '/', '.');
  const std::string start = prefix + std::string(trainers::literal_start(place.key));
  if (!start.empty() && !contents_->initials.test(static_cast<unsigned char>(start.front()))) return;
  for (const Tensor& tensor : contents_->checkpoint.tensors()) {
    if (!tensor.name().starts_with(start) || !trainers::matches(place.key, tensor.name().substr(prefix.size()), '.'))
      continue;
    take(tensor.name(), folder_,
         tensor.element_count() == 1 ? contents_->checkpoint.metric(tensor, "max") : std::nullopt);
  }
}

bool Save::has(const Places& places) const {
  return std::ranges::any_of(places, [&](const trainers::Place& place) {
    if (place.key.empty()) return !files(place.file).empty();
    bool is_there = false;
    for_each_key(place, [&](auto&&... /*found*/) { is_there = true; });
    return is_there;
  });
}

std::vector<std::string> Save::ranks_without(const trainers::Place& place) const {
  if (place.key.empty()) return {};
  std::set<std::string> holders, families;
  for_each_key(place, [&](std::string_view /*key*/, const std::string& path, std::optional<double> /*value*/) {
    if (is_rank_file(path) && holders.insert(path).second) families.insert(numbering::without_numbers(path));
  });
  std::vector<std::string> others;
  for (const State* state : states) {
    if (!holders.contains(state->path) && families.contains(numbering::without_numbers(state->path)))
      others.push_back(state->path);
  }
  return others;
}

std::vector<Number> Save::numbers(const Places& places) const {
  std::vector<Number> found;
  for (auto place = places.begin(); place != places.end() && found.empty(); ++place) {
    for_each_key(*place, [&](std::string_view key, const std::string& path, std::optional<double> value) {
      if (value && leaf_of(key) == leaf_of(place->key)) found.push_back({*value, path});
    });
  }
  return found;
}

std::optional<double> Save::number(const Places& places) const {
  const std::vector<Number> found = numbers(places);
  return found.empty() ? std::nullopt : std::optional(found.front().value);
}

Contents::Contents(const Checkpoint& scanned, const trainers::Table& table) : checkpoint(scanned) {
  std::atomic<bool> has_state = false;
  std::vector<unsigned char> letters(scanned.tensors().size());
  scanned.for_each_tensor([&](const Tensor& tensor) {
    if (!has_state && tensor.bucket() == bucket::optimizer) has_state = true;
    if (!tensor.name().empty()) letters[tensor.index()] = tensor.name().front();
  });
  if (has_state) members = scanned.members();
  for (const unsigned char letter : letters) initials.set(letter);
  for (Entry& entry : scanned.files()) files.push_back(std::move(entry.name));
  for (const Document& document : scanned.documents()) {
    if (document.name == document_name::state)
      states.push_back({path_of(document.file), document.file, Json::parse(document.json)});
  }
  find_saves(table);
  for (State& state : states) {
    for (const Json& entry : state.json.members()) state.values[entry.key()] = &entry;
    owner_of(state.path).states.push_back(&state);
  }
  for (const Member& tensor : members) {
    if (tensor.bucket() != bucket::optimizer || tensor.element_count() != 1 || leaf_of(tensor.name()) != "step")
      continue;
    const auto count = scanned.metric(tensor, "max");
    const auto place = count ? scanned.locate(tensor, 0) : std::nullopt;
    if (!place) continue;
    const std::string path = path_of(place->file);
    owner_of(path).step_counts.push_back({*count, path});
  }
}

std::string Contents::path_of(std::string_view file) const {
  const std::string_view target = bare(checkpoint.name());
  file = bare(file);
  const bool is_inside = file.size() > target.size() && file.starts_with(target) && file[target.size()] == '/';
  return std::string(is_inside ? file.substr(target.size() + 1) : last_segment(file));
}

void Contents::find_saves(const trainers::Table& table) {
  std::set<std::string> folders{""};
  for (const std::string& file : files) {
    for (std::size_t slash = file.find('/'); slash != file.npos; slash = file.find('/', slash + 1))
      folders.insert(file.substr(0, slash + 1));
  }
  for (const std::string& folder : folders) {
    Save save(*this, folder, unknown_trainer());
    // One file of a save, named alone, says nothing about the others.
    const auto row = std::ranges::find_if(table, [&](const Trainer& trainer) {
      const bool is_in_place =
          trainer.folder.empty() || (!files.empty() && trainers::matches(trainer.folder, save.name()));
      return is_in_place && save.has(trainer.signs);
    });
    if (row != table.end()) save.trainer = &*row;
    if (row == table.end() && !folder.empty()) continue;
    // Megatron's ranks have folders.
    if (!saves.empty() && owner_of(folder).trainer == save.trainer) continue;
    if (!saves.empty()) owner_of(folder).has_save_below = true;
    saves.push_back(std::move(save));
  }
}

Save& Contents::owner_of(std::string_view path) {
  return *std::find_if(saves.rbegin(), saves.rend(), [&](const Save& save) { return path.starts_with(save.folder()); });
}

}  // namespace lens::training
