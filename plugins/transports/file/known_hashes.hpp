// The SHA-256s that lie beside local files. docs/manifests.md lists the places.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include <lens/sdk/transport.hpp>

// Safe on any thread.
class KnownHashes {
 public:
  lens::FoundSha256 of(const std::filesystem::path& file);

 private:
  // What the lists in one folder say, by the path from there.
  struct Folder {
    std::map<std::string, lens::FoundSha256> hashes;
    std::map<std::filesystem::path, std::filesystem::file_time_type> times;  // of the folder and of each list
  };

  // Only a file's own folder is searched for lists. One further up has to be called SHA256SUMS.
  lens::FoundSha256 listed_in(const std::filesystem::path& folder, const std::filesystem::path& path);
  static Folder read_lists(const std::filesystem::path& folder, bool is_searched);

  std::mutex mutex_;
  std::map<std::pair<std::filesystem::path, bool>, Folder> folders_;  // so that many files share one reading
};
