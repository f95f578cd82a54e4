#include "program.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <lens/sdk/export.hpp>
#include <system_error>
#include <utility>

#include "lib/programs/spawn.hpp"

namespace lens::remote {
namespace {

// Long enough to touch a hardware key or to confirm a login.
constexpr std::chrono::seconds time_limit{120};
constexpr std::size_t max_output_bytes = 1 << 20;
constexpr int poll_milliseconds = 10;

// A running program, which is ended if it is left before it has exited.
class Child {
 public:
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (output_ >= 0) close(output_);
    if (id_ <= 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  // An errno value, or 0.
  int start(std::vector<std::string> argv) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return errno;
    output_ = ends[0];
    const int error =
        lens::programs::spawn(id_, std::move(argv), {lens::programs::nothing, ends[1], lens::programs::nothing});
    close(ends[1]);
    if (error != 0) id_ = 0;
    return error;
  }

  // Waits a moment for output. False if none came.
  bool read_into(std::string& text) {
    pollfd readable{output_, POLLIN, 0};
    if (poll(&readable, 1, poll_milliseconds) <= 0) return false;
    std::array<char, 4096> buffer{};
    const ssize_t count = read(output_, buffer.data(), buffer.size());
    if (count == 0) close(std::exchange(output_, -1));
    if (count > 0) text.append(buffer.data(), static_cast<std::size_t>(count));
    return count > 0;
  }

  // As a shell gives it. Nothing while it runs.
  std::optional<int> exit_status() {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) == 0) return std::nullopt;
    id_ = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

}  // namespace

std::optional<std::string> run_program(const std::vector<std::string>& argv) {
  const auto failure = [&](const std::string& what) {
    return denied(fmt::format("'{}' was run for credentials, but {}. Run it yourself to see why, or log in again.",
                              argv.at(0), what));
  };
  Child child;
  const int error = child.start(argv);
  if (error == ENOENT || error == ENOTDIR) return std::nullopt;
  if (error != 0) throw failure(fmt::format("cannot start ({})", std::generic_category().message(error)));

  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  std::string output;
  // Its exit ends the wait, not the end of its output, which an agent that it has started may keep open.
  std::optional<int> status;
  while (child.read_into(output) || !status) {
    throw_if_cancelled();
    if (output.size() > max_output_bytes) throw failure("prints more than 1 MiB");
    if (std::chrono::steady_clock::now() > deadline) throw failure(fmt::format("took over {} s", time_limit.count()));
    if (!status) status = child.exit_status();
  }
  // POSIX also lets posix_spawn() report a missing program in this way, as it does under qemu.
  if (*status == 127 && output.empty()) return std::nullopt;
  if (*status != 0) throw failure(fmt::format("failed with status {}", *status));
  return output;
}

}  // namespace lens::remote
