#include "cli/destinations.hpp"

#include <filesystem>

#include "cli/existing_file.hpp"
#include "engine/engine.hpp"
#include "support/output.hpp"

namespace lens::core {
namespace {

std::filesystem::path resolved(const std::string& path) {
  std::error_code ignored;
  return path == "-" ? path
                     : std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored).string();
}

bool may_replace(std::string_view flag, const std::string& path, FileTypes types) {
  switch (existing_at(path)) {
    case Existing::nothing: return true;
    case Existing::report:
    case Existing::baseline: return flag != "save-manifest";
    case Existing::table: return flag == "csv";
    // Commands from plugins choose their own columns, but so do labels, logs and vocabularies.
    case Existing::other_table: return flag == "csv" && !lies_with_a_checkpoint(path, types);
    case Existing::manifest: return flag == "save-manifest";
    default: return false;
  }
}

}  // namespace

Destinations::Destinations(const Arguments& arguments, const std::vector<std::string>& flags, FileTypes types) {
  for (const std::string& flag : flags) {
    const std::optional<std::string> path = arguments.text(flag);
    if (!path) continue;
    for (const auto& [other_flag, other] : path_by_flag_) {
      if (resolved(other) == resolved(*path))
        throw usage_error(fmt::format("two outputs go to '{}'. Give each its own file.", *path));
    }
    if (!may_replace(flag, *path, types)) {
      throw usage_error(
          fmt::format("--{0} would replace {1}, which is not an earlier output of its kind. --{0} takes the file to "
                      "write, or - for standard output. Name another file, or remove this one first.",
                      flag, *path));
    }
    if (!Output::is_stream(*path) && existing_at(*path) == Existing::nothing &&
        (has_a_loaders_name(*path, types) || has_a_loaders_name(resolved(*path), types))) {
      throw usage_error(
          fmt::format("--{} would write {}, which a loader would take for a file of a checkpoint. Name another file.",
                      flag, *path));
    }
    Output::check_writable(*path);
    path_by_flag_[flag] = *path;
  }
}

void Destinations::protect(const std::string& input) const {
  for (const auto& [flag, path] : path_by_flag_) {
    if (path == "-" || !is_same_file(path, input)) continue;
    throw Refusal(
        usage_error(fmt::format("--{} would replace {}, which is an input. Name another file.", flag, input)));
  }
}

bool Destinations::takes_standard_output() const {
  return contains(path_by_flag_, "-", [](const auto& entry) { return entry.second; });
}

}  // namespace lens::core
