#include "download.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "http/client.hpp"

namespace lens::remote {
namespace {

std::string folder() { return environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR"); }

Error failure() {
  const std::string cause = std::generic_category().message(errno);
  return unavailable(
      fmt::format("the server ignores ranges, and a download to {} failed: {}. Set TMPDIR to a folder with room.",
                  folder(), cause));
}

}  // namespace

Download::Download() {
  std::string path = folder() + "/lens-XXXXXX";
  descriptor_ = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw failure();
  ::unlink(path.c_str());
}

Download::~Download() { ::close(descriptor_); }

void Download::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0) throw failure();
    size_ += static_cast<std::uint64_t>(count);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void Download::read(std::uint64_t offset, char* out, std::size_t length) const {
  for (std::size_t done = 0; done < length;) {
    const ssize_t count = ::pread(descriptor_, out + done, length - done, static_cast<off_t>(offset + done));
    if (count <= 0) throw failure();
    done += static_cast<std::size_t>(count);
  }
}

}  // namespace lens::remote
