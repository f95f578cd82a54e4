#include "child.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>

#include <lens/sdk/export.hpp>

#include "lib/programs/spawn.hpp"

namespace lens::python {
namespace {

namespace fs = std::filesystem;

// This plugin is lib/lens/plugins/commands/python.so in it.
fs::path installation() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&installation), &library);
  return (fs::path(library.dli_fname) / "../../../../..").lexically_normal();
}

// Such as "python3.11", if pip has put the module into this installation.
std::string installed_version(const fs::path& prefix) {
  std::error_code absent;
  std::string version;
  for (const char* libraries : {"lib", "lib64"}) {
    for (const fs::directory_entry& folder : fs::directory_iterator(prefix / libraries, absent)) {
      const auto has = [&](const char* packages) { return fs::exists(folder.path() / packages / "ckpt_lens", absent); };
      if (has("site-packages") || has("dist-packages")) version = std::max(version, folder.path().filename().string());
    }
  }
  return version;
}

std::string chosen_interpreter() {
  if (const char* named = std::getenv("LENS_PYTHON"); named != nullptr && *named != '\0') return named;
  const fs::path prefix = installation();
  const std::string version = installed_version(prefix);
  if (version.empty()) return "python3";
  // After `pip install --user`, the interpreter is elsewhere.
  std::error_code absent;
  return fs::exists(prefix / "bin" / version, absent) ? (prefix / "bin" / version).string() : version;
}

}  // namespace

Child::Child(const std::vector<std::string>& files) : interpreter_(chosen_interpreter()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw unavailable("cannot make a socket for Python: " + system_cause() + ". Raise the limit on open files.");
  channel_ = Channel(Descriptor(ends[0]));
  const Descriptor theirs(ends[1]);
  // -B leaves no __pycache__ beside a detector, and -u loses nothing that it printed before a crash.
  std::vector<std::string> words{interpreter_, "-Bu", installation() / "lib/lens/python"};
  words.insert(words.end(), files.begin(), files.end());
  // In a group of its own, it is not interrupted by Ctrl-C, and what it starts can be ended with it.
  errno =
      programs::spawn(id_, std::move(words), {.input = theirs.get(), .output = STDERR_FILENO, .has_own_group = true});
  if (errno == 0) return;
  throw Error(LENS_FAILED,
              fmt::format("cannot start {} for --detector: {}. Set LENS_PYTHON to a Python that has NumPy.",
                          interpreter_, system_cause()));
}

std::optional<std::string> Child::receive() {
  return channel_.receive([this] { return has_ended(); });
}

// It is left to be collected, so that its number stays that of its group.
bool Child::has_ended() const {
  siginfo_t end{};
  return waitid(P_PID, static_cast<id_t>(id_), &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid != 0;
}

std::string Child::stop() {
  using namespace std::chrono_literals;
  if (id_ == 0) return "";
  channel_ = Channel();
  // A detector may have files of its own to close.
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (!has_ended() && !is_cancelled() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
  kill(-id_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  if (!WIFSIGNALED(status)) return fmt::format("exited with {}", WEXITSTATUS(status));
  return fmt::format("was ended by signal {} ({}){}", WTERMSIG(status), strsignal(WTERMSIG(status)),
                     WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace lens::python
