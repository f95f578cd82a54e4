#include "formats/orbax/documents.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/orbax/json.hpp"

namespace orbax {
namespace {

constexpr std::string_view strings_file = "_strings.json";
constexpr std::string_view processes_folder = "array_metadatas";
constexpr std::size_t max_guessed_processes = 16'384;

// Each array's sharding is JSON inside a string.
void check_shardings(const lens::Source& file) {
  const Json shardings = read_object(file);
  for (const Json& sharding : shardings.members()) {
    if (sharding.type() == json_walk::Type::string && sharding.text().empty()) continue;
    if (Json::parse(sharding.text())["sharding_type"].text().empty()) {
      throw lens::damaged("an array's sharding is not JSON with a 'sharding_type'");
    }
  }
}

void check_strings(const lens::Source& file, const Tree* tree) {
  const Json strings = read_object(file);
  if (tree == nullptr) return;
  std::set<std::string_view> stored;
  for (const Json& string : strings.members()) stored.insert(string.key());
  for (const std::string& path : tree->strings) {
    // The path is used as a JSON pointer, in which these two have a meaning.
    if (path.find('~') != std::string::npos || stored.contains(std::string_view(path).substr(0, path.find('/'))))
      continue;
    throw lens::damaged(fmt::format("it lacks the text '{}', which {} lists", path, tree_file));
  }
}

void check_process(const lens::Source& file) {
  const Json metadata = read_object(file);
  for (const Json& entry : metadata["array_metadatas"].members()) {
    const Json& array = require(entry, "array_metadata");
    text_in(array, "param_name");
    list_in(array, "write_shape");
    list_in(array, "chunk_shape");
  }
}

void check_processes(const Folder& folder, Reading& reading) {
  if (!folder.is_listed()) {
    for (std::size_t i = 0; reading.check(folder, fmt::format("process_{}", i), check_process); ++i) {
      if (i < max_guessed_processes) continue;
      return reading.catalog.add_unchecked(fmt::format(
          "{} has more than the limit of {} files, where none can be listed", folder.name(), max_guessed_processes));
    }
    return;
  }
  std::vector<std::string> names = folder.files();
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("process_"); });
  std::vector<Failure> failures(names.size());
  reading.catalog.for_each(names.size(), [&](std::size_t i) {
    if (const auto file = folder.open(names[i])) failures[i] = attempt(file->name(), [&] { check_process(*file); });
  });
  for (std::size_t i = 0; i < names.size(); ++i) reading.record(folder.path_of(names[i]), failures[i]);
}

}  // namespace

void check_documents(const Folder& item, const Tree* tree, Reading& reading) {
  // Where nothing can be listed, each guess costs a request.
  const bool has_strings = tree != nullptr && !tree->strings.empty();
  const bool may_have_shardings = tree == nullptr || std::ranges::count(tree->leaves, "jax.Array", &Leaf::type) > 0;
  if (item.is_listed() || may_have_shardings) reading.check(item, sharding_file, check_shardings);
  if (item.is_listed() ? item.lists(processes_folder) : may_have_shardings) {
    check_processes(item.below(std::string(processes_folder)), reading);
  }
  if (!item.is_listed() && !has_strings) return;
  if (!reading.check(item, strings_file, [&](const lens::Source& file) { check_strings(file, tree); }) && has_strings) {
    reading.lacks(item.name_of(strings_file), fmt::format("{} lists text, but {} is absent", tree_file, strings_file));
  }
}

}  // namespace orbax
