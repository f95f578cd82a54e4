#include "known_hashes.hpp"

#include <fstream>
#include <set>
#include <sstream>

#include <lens/sdk/export.hpp>
#include <lens/sdk/tensor.hpp>
#include <lens/text.hpp>

#include "hash_list.hpp"
#include "lib/hashes/hashes.hpp"

namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t max_list_bytes = 64 << 20;
constexpr std::size_t max_remembered_folders = 64;

fs::file_time_type time_of(const fs::path& path) {
  std::error_code absent;
  return fs::last_write_time(path, absent);
}

// Empty unless it is a plain file, since a pipe would never end.
std::string content_of(const fs::path& path) {
  if (std::error_code absent; fs::file_size(path, absent) > max_list_bytes) return "";
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

bool is_list(const fs::path& file) {
  const std::string name = lens::lowered(file.filename().string());
  return lens::has_word("sha256sums sha256sums.txt sha256sum.txt sha256.txt", name) || name.ends_with(".sha256") ||
         name.ends_with(".sha256sum");
}

// `sha256sum model/* > model/SHA256SUMS` writes the folder's own name before each file.
std::string from_folder(const fs::path& folder, const std::string& name) {
  const std::string framed = '/' + name, own = '/' + folder.filename().string() + '/';
  std::error_code absent;
  const bool is_there = !name.starts_with('/') && fs::exists(folder / name, absent);
  return is_there || framed.rfind(own) == framed.npos ? name : framed.substr(framed.rfind(own) + own.size());
}

// The file that a lone hash is about: "model.bin" for "model.bin.sha256", and also for "model.sha256" if no other
// file of that name is as large.
std::string subject_of(const fs::path& list, const std::multimap<std::string, fs::path>& files_by_stem) {
  constexpr std::uintmax_t max_companion_bytes = 1 << 20;
  std::error_code absent;
  if (fs::is_regular_file(list.parent_path() / list.stem(), absent)) return list.stem();
  std::vector<std::string> large, small;
  for (auto [same, end] = files_by_stem.equal_range(list.stem()); same != end; ++same) {
    const fs::path& file = same->second;
    if (lens::has_word(".json .yaml .yml .txt .md .info .png .jpg .jpeg .webp .mp4", file.extension().string()))
      continue;
    (fs::file_size(file, absent) > max_companion_bytes ? large : small).push_back(file.filename());
  }
  const std::vector<std::string>& fitting = large.empty() ? small : large;
  return fitting.size() == 1 ? fitting.front() : "";
}

// `hf download --local-dir` keeps the commit, the hash and the time of each file.
lens::FoundSha256 in_download_record(const fs::path& folder, const fs::path& path) {
  const fs::path record = folder / ".cache/huggingface/download" / (path.string() + ".metadata");
  std::string commit, hash;
  std::istringstream(content_of(record)) >> commit >> hash;
  return hashes::is_sha256(hash) ? lens::FoundSha256{hash, record} : lens::FoundSha256();
}

// The Hugging Face cache names each large file by its SHA-256, and its snapshots link to those names.
lens::FoundSha256 in_blob_name(const fs::path& file) {
  std::error_code absent;
  const fs::path blob = fs::canonical(file, absent);
  if (!hashes::is_sha256(blob.filename().string()) || blob.parent_path().filename() != "blobs") return {};
  return {blob.filename(), ""};
}

}  // namespace

KnownHashes::Folder KnownHashes::read_lists(const fs::path& folder, bool is_searched) {
  Folder found{.hashes = {}, .times = {{folder, time_of(folder)}}};
  std::set<fs::path> lists;
  std::multimap<std::string, fs::path> files_by_stem;
  std::error_code error;
  if (fs::exists(folder / "SHA256SUMS", error)) lists.insert(folder / "SHA256SUMS");
  for (auto entry = is_searched ? fs::directory_iterator(folder, error) : fs::directory_iterator();
       entry != fs::directory_iterator(); entry.increment(error)) {
    if (entry->path().filename().string().starts_with('.')) continue;
    is_list(*entry) ? void(lists.insert(*entry)) : void(files_by_stem.emplace(entry->path().stem(), *entry));
  }
  for (const fs::path& list : lists) {
    found.times[list] = time_of(list);
    const std::vector<ListedHash> lines = parse_hash_list(content_of(list));
    if (lines.empty() && is_searched)
      lens::note(list.string() + " proves nothing: it cannot be read, or has no line as sha256sum prints them");
    for (const ListedHash& line : lines) {
      std::string name = from_folder(folder, line.name);
      // The name in a file's own record may be a path on another machine, or the one that it was published under.
      const bool is_known = !name.empty() && !name.starts_with('/') && fs::exists(folder / name, error);
      const bool is_own = !is_known && lines.size() == 1 && (name.empty() || list.stem().has_extension());
      if (is_own) name = subject_of(list, files_by_stem);
      if (is_own || !found.hashes.contains(name)) found.hashes[name] = {line.hex, list};
    }
  }
  return found;
}

lens::FoundSha256 KnownHashes::listed_in(const fs::path& folder, const fs::path& path) {
  const std::pair key(folder, !path.has_parent_path());
  const auto is_current = [&](const Folder& known) {
    const auto hash = known.hashes.find(path);
    const fs::path source = hash != known.hashes.end() ? fs::path(hash->second.origin) : folder;
    return known.times.at(folder) == time_of(folder) && known.times.at(source) == time_of(source);
  };
  if (!folders_.contains(key) || !is_current(folders_.at(key))) {
    if (folders_.size() >= max_remembered_folders) folders_.clear();
    folders_[key] = read_lists(folder, key.second);
  }
  const auto hash = folders_.at(key).hashes.find(path);
  return hash != folders_.at(key).hashes.end() ? hash->second : lens::FoundSha256();
}

lens::FoundSha256 KnownHashes::of(const fs::path& file) {
  const std::lock_guard lock(mutex_);
  std::error_code error;
  const fs::path whole = fs::absolute(file, error).lexically_normal();
  for (fs::path folder = whole; folder.has_relative_path();) {
    folder = folder.parent_path();
    const fs::path path = whole.lexically_relative(folder);
    lens::FoundSha256 found = listed_in(folder, path);
    if (found.hex.empty()) found = in_download_record(folder, path);
    if (!found.hex.empty()) return found;
  }
  return in_blob_name(whole);
}
