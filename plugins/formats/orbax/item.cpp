#include "formats/orbax/item.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/arrays.hpp"
#include "formats/orbax/documents.hpp"

namespace orbax {
namespace {

std::vector<std::string> process_bases(const Folder& folder) {
  std::vector<std::string> bases;
  for (const std::string& name : folder.folders()) {
    if (name.starts_with(process_prefix)) bases.push_back(name + '/');
  }
  // Where nothing can be listed, they are numbered from 0.
  constexpr std::size_t max_guessed = 1024;
  while (!folder.is_listed() && bases.size() < max_guessed) {
    std::string base = fmt::format("{}{}/", process_prefix, bases.size());
    if (!folder.guess(base + std::string(manifest_file))) break;
    bases.push_back(std::move(base));
  }
  return bases;
}

// Some servers answer every address with a page.
bool has_file(const Folder& folder, std::string_view name, std::string_view start) {
  if (folder.is_listed()) return folder.lists(name);
  const auto file = folder.guess(name);
  return file && start.starts_with(file->read_some(0, start.size()));
}

bool has_plain_array(const Folder& folder) {
  constexpr std::size_t max_tried = 4;
  const std::vector<std::string>& names = folder.folders();
  return std::any_of(names.begin(), names.begin() + static_cast<std::ptrdiff_t>(std::min(names.size(), max_tried)),
                     [&](const std::string& name) {
                       return folder.open(name + std::string(zarr2_suffix)) ||
                              folder.open(name + std::string(zarr3_suffix));
                     });
}

class Item {
 public:
  Item(const Folder& folder, std::string prefix, Reading& reading)
      : folder_(folder), prefix_(std::move(prefix)), reading_(reading), unfinished_(reading.unfinished) {}

  void add() {
    read_metadata();
    const std::unique_ptr<Store> store = open_store();
    // Without the metadata, an absent chunk cannot be told from one of zeros.
    const bool may_omit_chunks = !unfinished_ && !(tree_ && tree_->stores_every_chunk);
    const std::vector<WantedArray> wanted = wanted_arrays(*store);
    if (unfinished_) reading_.faults.add(*unfinished_);
    for (const WantedArray& array : wanted) reading_.census.add(prefix_ + array.leaf.path);
    add_arrays(wanted, *store, {prefix_, may_omit_chunks, unfinished_}, reading_);
    check_documents(folder_, tree_ ? &*tree_ : nullptr, reading_);
    enter_files(wanted);
  }

 private:
  void lacks(std::string_view file, const char* purpose) {
    if (unfinished_) return;
    unfinished_.emplace(lens::Finding{.rule = lens::rule_id::unfinished_save,
                                      .message = fmt::format("there is no {}, which Orbax writes {}", file, purpose),
                                      .file = folder_.name_of(file)});
  }

  void read_metadata() {
    if (const auto file = folder_.guess(tree_file)) {
      count_file(*file, reading_.catalog);
      const Failure failure = attempt(file->name(), [&] { tree_ = read_tree(*file); });
      if (!failure.unsupported.empty()) throw lens::unsupported(failure.unsupported);
      if (failure.fault) unfinished_.emplace(*failure.fault);
      // The two were written side by side for a while.
      if (folder_.is_listed() || (tree_ && !tree_->stores_every_chunk)) read_aggregate();
    } else if (!read_aggregate() && !is_bare_database()) {
      lacks(tree_file, "to list the arrays");
    }
  }

  bool read_aggregate() {
    return reading_.check(folder_, aggregate_file, [&](const lens::Source& file) {
      // A tree says itself which arrays lie there.
      if (!holds_arrays(file) || tree_) return;
      reading_.catalog.add(
          lens::TensorSpec{.name = prefix_ + std::string(aggregate_file),
                           .state = LENS_TENSOR_UNDECODABLE,
                           .note = "this msgpack file holds arrays. Name it as a target to check them"});
    });
  }

  // A database keeps older versions of its index among its data, and no single file of it means anything.
  void enter_files(const std::vector<WantedArray>& wanted) const {
    std::set<std::string_view> arrays;
    for (const WantedArray& array : wanted)
      arrays.insert(std::string_view(array.leaf.path).substr(0, array.leaf.path.find('/')));
    for (const std::string& name : folder_.folders()) {
      if (name == "d" || name.starts_with(process_prefix) || arrays.contains(name)) {
        reading_.catalog.add_file(folder_.path_of(name), LENS_FILE_PART);
      }
    }
  }

  // TensorStore by itself writes a database of arrays, and nothing beside it.
  [[nodiscard]] bool is_bare_database() const {
    return folder_.guess(manifest_file) && !folder_.guess(step_file) && !folder_.guess(sharding_file) &&
           process_bases(folder_).empty();
  }

  std::unique_ptr<Store> open_store() {
    const std::optional<bool> declared = tree_ ? tree_->uses_ocdbt : std::nullopt;
    if (declared == false || (tree_ && tree_->leaves.empty() && !folder_.lists(manifest_file))) {
      return plain_store(folder_);
    }
    if (declared ? folder_.open(manifest_file) : folder_.guess(manifest_file)) {
      return ocdbt_store(folder_, {""}, reading_.catalog, reading_.faults);
    }
    const std::vector<std::string> bases = process_bases(folder_);
    if (!declared && bases.empty()) return plain_store(folder_);
    lacks(manifest_file, "last, to join what its processes have saved");
    return ocdbt_store(folder_, bases, reading_.catalog, reading_.faults);
  }

  std::vector<WantedArray> wanted_arrays(const Store& store) {
    std::vector<WantedArray> wanted;
    std::set<std::string> known;
    bool lists_all = tree_.has_value();
    if (tree_) {
      for (const Leaf& leaf : tree_->leaves) {
        wanted.push_back({leaf, tree_->uses_zarr3});
        known.insert(leaf.path);
        lists_all = lists_all && leaf.is_array();
      }
    }
    for (const std::string& key : store.other_arrays(known)) {
      const std::string path = key.substr(0, key.rfind('/'));
      if (!known.insert(path).second) continue;
      wanted.push_back({{path, "np.ndarray"}, key.ends_with(zarr3_suffix)});
      if (!lists_all) continue;
      reading_.faults.add(Fault({.rule = lens::rule_id::unlisted_tensor,
                                 .message = fmt::format("an array is stored that {} does not list", tree_file),
                                 .advice = "Orbax will not restore it. Check that all files are from the same save.",
                                 .file = folder_.name_of(tree_file)}),
                          prefix_ + path);
    }
    return wanted;
  }

  const Folder& folder_;
  std::string prefix_;
  Reading& reading_;
  std::optional<Fault> unfinished_;
  std::optional<Tree> tree_;
};

}  // namespace

bool is_item(const Folder& folder) {
  if (has_file(folder, tree_file, "{") || has_file(folder, manifest_file, "\x0c\xdb")) return true;
  if (!folder.is_listed()) return false;
  if (!process_bases(folder).empty() || folder.lists(sharding_file)) return true;
  return (folder.lists(aggregate_file) || folder.lists(step_file)) && has_plain_array(folder);
}

bool has_step_file(const Folder& folder) { return has_file(folder, step_file, "{"); }

void add_item(const Folder& folder, const std::string& prefix, Reading& reading) {
  Item(folder, prefix, reading).add();
}

}  // namespace orbax
