#include "formats/hdf5/inspector.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include <lens/sdk/export.hpp>

#include "formats/hdf5/channel.hpp"
#include "formats/hdf5/library.hpp"

namespace hdf5 {
namespace {

constexpr rlim_t max_library_bytes = rlim_t{768} << 20;
constexpr int max_crashes = 16;
constexpr int max_loops = 2;
constexpr int poll_milliseconds = 100;
constexpr int max_silent_polls = 1200;
constexpr int child_socket = 3;

void lower_limit(decltype(RLIMIT_AS) resource, rlim_t value) {
  const rlimit limit{value, value};
  setrlimit(resource, &limit);
}

// The child starts with all of its parent's address space.
void limit_memory() {
  std::array<char, 64> text{};
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0 || read(file, text.data(), text.size() - 1) <= 0) return;
  lower_limit(RLIMIT_AS, std::strtoull(text.data(), nullptr, 10) * getpagesize() + max_library_bytes);
}

void close_all_but_the_socket() {
  for (int file = 0; file < child_socket; ++file) close(file);
  if (syscall(SYS_close_range, child_socket + 1, ~0U, 0) == 0) return;
  const long end = std::min(sysconf(_SC_OPEN_MAX), 1L << 16);
  for (int file = child_socket + 1; file < end; ++file) close(file);
}

[[noreturn]] void run_child(int socket, std::uint64_t file_bytes) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  limit_memory();
  prctl(PR_SET_DUMPABLE, 0);
  dup2(socket, child_socket);
  close_all_but_the_socket();
  lower_limit(RLIMIT_NOFILE, 0);
  for (const int number : {SIGPROF, SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  try {
    serve_objects(child_socket, file_bytes);
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

lens::Error cannot_start(const lens::Source& source, int error) {
  return lens::unavailable(
      fmt::format("cannot start the process that lists {}: {}. Check the limits on processes, "
                  "open files and memory.",
                  source.name(), std::generic_category().message(error)));
}

// What the rest of the plugin relies on, whatever the damage did to the library's memory.
bool is_consistent(const Object& object) {
  const Dataset& dataset = object.dataset;
  const Type& type = dataset.type;
  if (type.dtype != 0 && (!lens::is_dtype(type.dtype) || lens::traits(type.dtype).bytes != type.bytes)) return false;
  if (!dataset.fill.empty() && dataset.fill.size() != type.bytes) return false;
  if (dataset.layout != Dataset::Layout::chunked || !object.damage.empty() || !object.unread_reason.empty()) {
    return true;
  }
  if (dataset.shape.empty() || dataset.chunk_shape.size() != dataset.shape.size() ||
      product(dataset.chunk_shape) == 0) {
    return false;
  }
  const std::uint64_t cells = product(grid_of(dataset));
  return cells <= max_chunks && (dataset.chunks.empty() || dataset.chunks.back().cell < cells) &&
         std::ranges::adjacent_find(dataset.chunks, std::greater_equal(), &Chunk::cell) == dataset.chunks.end();
}

}  // namespace

Object Inspector::inspect(std::uint64_t address) {
  if (child_ < 0) start();
  if (std::optional<Object> object = converse(address); object && is_consistent(*object)) return std::move(*object);

  const bool has_looped = stop() == SIGPROF;
  lens::throw_if_cancelled();
  ++(has_looped ? loops_ : crashes_);
  Object object;
  object.address = address;
  object.damage = has_looped ? "libhdf5 loops on it" : "libhdf5 crashes on it";
  return object;
}

bool Inspector::is_exhausted() const { return crashes_ >= max_crashes || loops_ >= max_loops; }

void Inspector::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw cannot_start(source_, errno);
  child_ = fork();
  if (child_ == 0) run_child(ends[1], source_.size());
  const int error = errno;
  close(ends[1]);
  socket_ = ends[0];
  if (child_ < 0) throw cannot_start(source_, error);
}

// Returns the signal that ended the child, or 0.
int Inspector::stop() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  if (child_ < 0) return 0;
  kill(child_, SIGKILL);
  int status = 0;
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = -1;
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

std::optional<Object> Inspector::converse(std::uint64_t address) {
  if (!send_all(socket_, &address, sizeof address)) return std::nullopt;
  while (true) {
    await_message();
    Message message{};
    if (!receive_all(socket_, &message, sizeof message)) break;
    if (message.length_bytes > max_message_bytes) return std::nullopt;
    if (message.offset_bytes == lens::unknown) {
      std::string reply(message.length_bytes, '\0');
      return receive_all(socket_, reply.data(), reply.size()) ? unpack(reply) : std::nullopt;
    }
    const std::string bytes = source_.read(message.offset_bytes, message.length_bytes);
    if (!send_all(socket_, bytes.data(), bytes.size())) break;
  }
  // Only something else kills it so, which says nothing about the file.
  siginfo_t end{};
  if (waitid(P_PID, child_, &end, WEXITED | WNOWAIT) == 0 && end.si_code == CLD_KILLED && end.si_status == SIGKILL) {
    throw lens::unavailable(
        fmt::format("the process that lists {} was killed. Check the free memory.", source_.name()));
  }
  return std::nullopt;
}

void Inspector::await_message() const {
  for (int polls = 0; polls < max_silent_polls; ++polls) {
    lens::throw_if_cancelled();
    pollfd wanted{socket_, POLLIN, 0};
    if (poll(&wanted, 1, poll_milliseconds) > 0) return;
  }
  throw lens::unavailable(fmt::format("the process that lists {} does not answer. Try again.", source_.name()));
}

}  // namespace hdf5
