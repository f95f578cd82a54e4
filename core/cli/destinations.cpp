#include "cli/destinations.hpp"

#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "proof/manifest.hpp"
#include "support/output.hpp"

namespace lens::core {
namespace {

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && S_ISREG(first.st_mode) &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// Reports are text. `lens analyze --json a.pth b.pth` is a slip that must not cost a.pth.
bool holds_binary_data(const std::string& path) {
  if (!is_same_file(path, path)) return false;
  std::array<char, 512> head{};
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return false;
  const std::size_t count = std::fread(head.data(), 1, head.size(), file);
  std::fclose(file);
  return std::any_of(head.begin(), head.begin() + count, [](char c) { return c >= 0 && c < '\t'; });
}

std::filesystem::path resolved(const std::string& path) {
  std::error_code ignored;
  return path == "-" ? path
                     : std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored).string();
}

}  // namespace

Destinations::Destinations(const Arguments& arguments, const std::vector<std::string>& flags) {
  for (const std::string& flag : flags) {
    const std::optional<std::string> path = arguments.text(flag);
    if (!path) continue;
    for (const auto& [other_flag, other] : path_by_flag_) {
      if (resolved(other) == resolved(*path))
        throw usage_error(fmt::format("two outputs go to '{}'. Give each its own file.", *path));
    }
    if (*path != "-" && holds_binary_data(*path) && !(flag == "save-manifest" && is_manifest(*path))) {
      throw usage_error(
          fmt::format("--{0} would replace {1}, which lens did not write. --{0} takes the file to write, or - for "
                      "standard output.",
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
  return std::any_of(path_by_flag_.begin(), path_by_flag_.end(), [](const auto& entry) { return entry.second == "-"; });
}

}  // namespace lens::core
