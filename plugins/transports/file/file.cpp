// Local files, read with pread. A mapped file that shrinks would kill the process with SIGBUS.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include <lens/sdk/export.hpp>
#include <lens/sdk/transport.hpp>

#include "known_hashes.hpp"
#include "lib/file_names/local_path.hpp"
#include "page_cache.hpp"

namespace {

using file_names::path_of;

lens::Error failure(const std::string& path, int code) {
  if (code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG) {
    return lens::not_found(path + ": no such file or folder. Check the path.");
  }
  const char* remedy = "Check the disk or the mount, and run again.";
  if (code == EACCES) remedy = "Check its permissions.";
  if (code == EMFILE) remedy = "Raise the hard limit on open files (ulimit -Hn).";
  return lens::unavailable("cannot read " + path + ": " + std::generic_category().message(code) + ". " + remedy);
}

class LocalFile final : public lens::File {
 public:
  // O_NONBLOCK, because opening a named pipe would otherwise wait for a writer.
  LocalFile(std::string path, PageCache& cache, KnownHashes& hashes)
      : cache_(cache),
        hashes_(hashes),
        path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) throw failure(path_, errno);
    if (::fstat(descriptor_, &opened_) != 0) {
      const int code = errno;
      ::close(descriptor_);
      throw failure(path_, code);
    }
    // Doubles the kernel's read-ahead, so that a cold disk has more to do while the workers compute.
    ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_SEQUENTIAL);
  }
  ~LocalFile() override { ::close(descriptor_); }

  [[nodiscard]] lens::FoundSha256 find_sha256() override { return hashes_.of(path_); }
  [[nodiscard]] mode_t mode() const { return opened_.st_mode; }
  [[nodiscard]] std::uint64_t size() const override { return static_cast<std::uint64_t>(opened_.st_size); }

  void read(std::uint64_t offset, void* out, std::size_t length) override {
    for (std::size_t done = 0; done < length;) {
      const ssize_t count =
          ::pread(descriptor_, static_cast<char*>(out) + done, length - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) throw failure(path_ + " at byte " + std::to_string(offset + done), errno);
      if (count == 0) throw changed("shrank");
      done += static_cast<std::size_t>(count);
    }
  }

  void prefetch(std::uint64_t offset, std::size_t length) noexcept override {
    cache_.load(descriptor_, offset, length);
  }

  void check_unchanged() override {
    struct stat now {};
    if (::fstat(descriptor_, &now) != 0) throw failure(path_, errno);
    if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      throw changed("changed");
    }
  }

 private:
  [[nodiscard]] lens::Error changed(const char* how) const {
    return lens::unavailable(path_ + " " + how + " while it was being read. Run again once nothing writes to it.");
  }

  PageCache& cache_;
  KnownHashes& hashes_;
  std::string path_;
  int descriptor_;
  struct stat opened_ {};
};

// A link to a folder that holds it would be walked without end.
bool leads_upwards(const std::filesystem::path& link) {
  std::error_code error;
  const std::string target = (std::filesystem::canonical(link, error) / "").string();
  return !error && (std::filesystem::canonical(link.parent_path(), error) / "").string().starts_with(target);
}

class FileTransport {
 public:
  static constexpr const char* schemes = "file";

  explicit FileTransport(const lens::Options& /*options*/) {
    // A checkpoint can have a file for each of thousands of ranks, and the usual soft limit is 1024.
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
      limit.rlim_cur = limit.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &limit);
    }
  }

  lens::Opened open(std::string_view address, bool /*file_only*/) {
    const std::string path = path_of(address);
    if (path.find('\0') != std::string::npos) throw failure(path, ENOENT);
    auto file = std::make_unique<LocalFile>(path, cache_, hashes_);
    if (S_ISDIR(file->mode())) return {LENS_ENTRY_FOLDER};
    if (!S_ISREG(file->mode())) {
      throw lens::unsupported(path + " is a pipe or a device, which cannot be read by position. Save it to a file.");
    }
    return {LENS_ENTRY_FILE, std::move(file)};
  }

  static std::vector<lens::Entry> list(std::string_view folder) {
    const std::string path = path_of(folder);
    std::vector<lens::Entry> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path.empty() ? "." : path, error), end; !error && entry != end;
         entry.increment(error)) {
      std::error_code dangling;
      const bool is_folder = entry->is_directory(dangling);
      if (is_folder && entry->is_symlink(dangling) && leads_upwards(entry->path())) continue;
      entries.push_back({entry->path().filename().string(), is_folder});
    }
    if (error) throw failure(path, error.value());
    return entries;
  }

  static std::vector<lens::Entry> list_anew(std::string_view folder) {
    std::vector<lens::Entry> entries = list(folder);
    for (lens::Entry& entry : entries) {
      struct stat status {};
      if (::stat(join(folder, true, entry.name).c_str(), &status) != 0) continue;
      entry.size_bytes = static_cast<std::uint64_t>(status.st_size);
      // A file that is moved into place may keep its time.
      entry.version = fmt::format("{:020}.{:09} {}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ino);
    }
    return entries;
  }

  static std::string join(std::string_view base, bool base_is_folder, std::string_view path) {
    std::string folder = path_of(base);
    if (!base_is_folder) folder.erase(folder.rfind('/') + 1);
    if (!folder.empty() && !folder.ends_with('/')) folder += '/';
    return folder.append(path);
  }

  static std::string display(std::string_view address) { return std::string(address); }

 private:
  PageCache cache_;
  KnownHashes hashes_;
};

}  // namespace

LENS_PLUGIN("file", "Reads local files and folders", lens::transport<FileTransport>())
