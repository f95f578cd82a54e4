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
#include <new>
#include <system_error>

#include <lens/sdk/export.hpp>

#include "formats/hdf5/channel.hpp"
#include "formats/hdf5/library.hpp"
#include "formats/hdf5/memory.hpp"

namespace hdf5 {
namespace {

constexpr int max_crashes = 16;
constexpr int max_loops = 2;
constexpr int poll_milliseconds = 100;
constexpr int max_silent_polls = 1200;
constexpr int child_socket = 3;

void close_all_but_the_socket() {
  for (int file = 0; file < child_socket; ++file) close(file);
  if (syscall(SYS_close_range, child_socket + 1, ~0U, 0) == 0) return;
  const long end = std::min(sysconf(_SC_OPEN_MAX), 1L << 16);
  for (int file = child_socket + 1; file < end; ++file) close(file);
}

[[noreturn]] void give_up() {
  exit_if_starved();
  _exit(1);
}

void catch_crashes() {
  // The library's hash tables call exit() when they are refused memory.
  std::atexit(give_up);
  // The library can overflow its stack while it reports a failed allocation.
  static std::array<char, 64 << 10> handler_stack;
  const stack_t stack{handler_stack.data(), 0, handler_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = [](int number) {
    exit_if_starved();
    raise(number);
  };
  action.sa_flags = SA_RESETHAND | SA_NODEFER | SA_ONSTACK;
  for (const int number : {SIGPROF, SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) sigaction(number, &action, nullptr);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

[[noreturn]] void run_child(int socket, std::uint64_t file_bytes) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  limit_memory();
  prctl(PR_SET_DUMPABLE, 0);
  dup2(socket, child_socket);
  close_all_but_the_socket();
  // The standard streams lead nowhere. If they were closed, a complaint of the library's would overwrite errno.
  if (open("/dev/null", O_RDWR) == STDIN_FILENO) dup2(dup2(STDIN_FILENO, STDOUT_FILENO), STDERR_FILENO);
  const rlimit no_files{0, 0};
  setrlimit(RLIMIT_NOFILE, &no_files);
  catch_crashes();
  try {
    serve_objects(child_socket, file_bytes);
  } catch (...) {
    give_up();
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
  if (std::optional<Object> object = request(address); object && is_consistent(*object)) return std::move(*object);

  const int status = stop();
  lens::throw_if_cancelled();
  const bool has_looped = WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF;
  // To fill the budget takes about as long as a loop may.
  const bool is_over_budget = WIFEXITED(status) && WEXITSTATUS(status) == over_budget_exit_code;
  ++(has_looped || is_over_budget ? loops_ : crashes_);
  Object object;
  object.address = address;
  object.damage = is_over_budget ? "libhdf5 needs more than the limit of 768 MiB for it"
                  : has_looped   ? "libhdf5 loops on it"
                                 : "libhdf5 crashes on it";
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

// Returns the status of waitpid.
int Inspector::stop() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  if (child_ < 0) return 0;
  kill(child_, SIGKILL);
  int status = 0;
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = -1;
  return status;
}

std::optional<Object> Inspector::request(std::uint64_t address) {
  for (bool is_heard = send_all(socket_, &address, sizeof address); is_heard;) {
    await_message();
    Message message{};
    if (!receive_all(socket_, &message, sizeof message)) break;
    if (message.length_bytes > max_message_bytes) return std::nullopt;
    if (message.offset_bytes == lens::unknown) {
      std::string reply(message.length_bytes, '\0');
      if (!receive_all(socket_, reply.data(), reply.size())) break;
      return unpack(reply);
    }
    const std::string bytes = source_.read(message.offset_bytes, message.length_bytes);
    is_heard = send_all(socket_, bytes.data(), bytes.size());
  }
  siginfo_t end{};
  waitid(P_PID, child_, &end, WEXITED | WNOWAIT);
  if (end.si_code == CLD_EXITED && end.si_status == starved_exit_code) throw std::bad_alloc();
  // Only something else kills it so, which says nothing about the file.
  if (end.si_code == CLD_KILLED && end.si_status == SIGKILL) {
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
