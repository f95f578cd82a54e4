#include "io/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

namespace lens::core {
namespace {

std::string temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

Error failure() {
  const std::string cause = std::generic_category().message(errno);
  return unavailable(
      fmt::format("a large tensor that is stored out of order needs a temporary file in {}: {}. Set "
                  "TMPDIR to a folder with room.",
                  temporary_folder(), cause));
}

}  // namespace

Spool::~Spool() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void Spool::append(const std::byte* data, std::size_t length) {
  std::size_t done = std::min(length, memory_bytes_ - memory_.size());
  memory_.reserve(memory_bytes_);
  memory_.insert(memory_.end(), data, data + done);
  if (done < length && descriptor_ < 0) {
    std::string path = temporary_folder() + "/lens-XXXXXX";
    descriptor_ = ::mkostemp(path.data(), O_CLOEXEC);
    if (descriptor_ < 0) throw failure();
    ::unlink(path.c_str());
  }
  while (done < length) {
    const ssize_t count = ::write(descriptor_, data + done, length - done);
    if (count < 0) throw failure();
    done += static_cast<std::size_t>(count);
  }
}

void Spool::read(std::uint64_t offset, std::byte* out, std::size_t length) const {
  std::size_t done = 0;
  if (offset < memory_.size()) {
    done = std::min<std::size_t>(length, memory_.size() - offset);
    std::memcpy(out, memory_.data() + offset, done);
  }
  while (done < length) {
    const ssize_t count =
        ::pread(descriptor_, out + done, length - done, static_cast<off_t>(offset + done - memory_.size()));
    if (count <= 0) throw failure();
    done += static_cast<std::size_t>(count);
  }
}

}  // namespace lens::core
