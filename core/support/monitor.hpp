// How a run is watched and stopped from outside.
//
// The `note` and `is_cancelled` that plugins call take no context, so this is the bridge from a thread to its run: a
// thread has the monitor of its innermost scope, or that of the thread that started it. A thread that a plugin started
// has the newest one in the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string_view>

namespace lens::core {

// Each is optional, is called on any thread, and must not throw.
struct Monitor {
  // What a plugin has to say, without secrets but not yet escaped.
  std::function<void(std::string_view text)> log = {};
  // One call at a time. Each pass over the data begins with 0 and ends with its total, also if it fails.
  std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)> progress = {};
  // Asked often. Once it is true, the run throws LENS_CANCELLED.
  std::function<bool()> is_cancelled = {};
};

class MonitorScope {
 public:
  explicit MonitorScope(const Monitor& monitor);
  MonitorScope(const MonitorScope&) = delete;
  MonitorScope& operator=(const MonitorScope&) = delete;
  ~MonitorScope();

 private:
  const Monitor* outer_;
};

// For the body of a new thread, which must end within the current scope.
std::function<void()> with_current_monitor(std::function<void()> body);

Monitor current_monitor();
void log_note(std::string_view text);
bool is_cancelled();
// Also once memory was refused: see memory.hpp.
void throw_if_cancelled();

// One pass over the data.
class Progress {
 public:
  explicit Progress(std::uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { report(total_bytes_); }

  // Safe on any thread.
  void advance(std::uint64_t bytes);

 private:
  void report(std::uint64_t done_bytes) const;

  const Monitor* monitor_;
  std::uint64_t total_bytes_;
  std::atomic<std::uint64_t> done_bytes_ = 0;
  std::mutex mutex_;
};

}  // namespace lens::core
