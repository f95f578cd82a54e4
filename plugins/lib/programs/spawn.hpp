// Starts another program, without a shell.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <string>
#include <vector>

namespace lens::programs {

// Stands for /dev/null.
inline constexpr int nothing = -1;

// The descriptors that become its standard streams.
struct Setup {
  int input = STDIN_FILENO;
  int output = STDOUT_FILENO;
  int errors = STDERR_FILENO;
  bool has_own_group = false;
};

// The first word is searched for on PATH. Returns an errno value, or 0.
inline int spawn(pid_t& id, std::vector<std::string> words, const Setup& setup) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  const auto connect = [&](int descriptor, int stream, int mode) {
    if (descriptor == nothing) {
      posix_spawn_file_actions_addopen(&streams, stream, "/dev/null", mode, 0);
    } else if (descriptor != stream) {
      posix_spawn_file_actions_adddup2(&streams, descriptor, stream);
    }
  };
  connect(setup.output, STDOUT_FILENO, O_WRONLY);
  connect(setup.input, STDIN_FILENO, O_RDONLY);
  connect(setup.errors, STDERR_FILENO, O_WRONLY);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (setup.has_own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&id, pointers[0], &streams, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  return error;
}

}  // namespace lens::programs
