// The Python process in which detectors run. Its standard input is the channel, and its output goes to standard error.
#pragma once

#include <sys/types.h>

#include <vector>

#include "channel.hpp"

namespace lens::python {

class Child {
 public:
  explicit Child(const std::vector<std::string>& files);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  [[nodiscard]] const std::string& interpreter() const { return interpreter_; }
  Channel& channel() { return channel_; }
  std::optional<std::string> receive();

  // Also ends what it has started. Returns how it ended, such as "exited with 1".
  std::string stop();

 private:
  [[nodiscard]] bool has_ended() const;

  std::string interpreter_;
  Channel channel_;
  pid_t id_ = 0;  // 0 once it is stopped
};

}  // namespace lens::python
