#include "support/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "support/monitor.hpp"
#include "support/secrets.hpp"

namespace lens::core {
namespace {

namespace fs = std::filesystem;

std::string temporary_beside(const fs::path& destination) {
  return destination.parent_path() / fmt::format(".lens-{:08x}.tmp", std::random_device()());
}

}  // namespace

Output::Output(std::string path) : path_(std::move(path)) {
  if (path_.empty()) throw usage_error("the name of an output is empty. Give a file, or - for standard output.");
  if (path_ == "-" || path_ == standard_error) {
    descriptor_ = ::dup(path_ == "-" ? STDOUT_FILENO : STDERR_FILENO);
  } else if (is_stream(path_)) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    open_replacement();
  }
  if (descriptor_ < 0) throw failure();
}

Output::~Output() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

bool Output::is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "-" || path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         fs::is_other(path, ignored);
}

void Output::check_writable(const std::string& path) {
  if (!is_stream(path)) const Output trial(path);
}

void Output::open_replacement() {
  std::error_code error;
  // The name of a new file, such as "12:30@node.json", may have looked like an address.
  const fs::path destination = fs::weakly_canonical(fs::absolute(revealed(path_), error), error);
  if (error || fs::is_directory(destination, error)) {
    errno = error ? error.value() : EISDIR;
    return;
  }
  destination_ = destination;
  // A file without a name leaves nothing behind even after a kill. Not every file system has them.
  if (::access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = ::open(destination.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    temporary_ = temporary_beside(destination);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  struct stat old {};
  if (descriptor_ >= 0 && ::stat(destination_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777);
}

void Output::write(std::string_view text) {
  if (escape_ != nullptr) {
    escape_(pending_, text);
  } else {
    pending_ += text;
  }
  if (pending_.size() >= 1 << 16) flush();
}

void Output::flush() {
  throw_if_cancelled();
  if (take_) take_(pending_);
  for (std::string_view left = pending_; !take_ && !left.empty() && !reader_left_;) {
    const ssize_t count = ::write(descriptor_, left.data(), left.size());
    if (count >= 0) {
      left.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EPIPE) {
      reader_left_ = true;  // `lens ... | head` keeps the verdict's exit code.
    } else if (errno != EINTR) {
      throw failure();
    }
  }
  pending_.clear();
}

void Output::commit() {
  flush();
  if (destination_.empty()) return;
  if (::fdatasync(descriptor_) != 0 && errno != EINVAL) throw failure();
  if (temporary_.empty()) {
    temporary_ = temporary_beside(destination_);
    const std::string nameless = fmt::format("/proc/self/fd/{}", descriptor_);
    if (::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) throw failure();
  }
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0) throw failure();
  temporary_.clear();
}

Error Output::failure() const {
  const std::string cause = std::generic_category().message(errno);
  return unavailable(fmt::format("cannot write {}: {}. Check the folder, its permissions and its free space.",
                                 path_ == "-" ? "to standard output" : path_, cause));
}

}  // namespace lens::core
