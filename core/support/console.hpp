// Standard error: messages, and a progress bar that gives way to them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "support/basics.hpp"

namespace lens::core {

// Where one is closed, the next file to be opened would take its number, and get what is printed. Writing to it still
// fails.
void reserve_standard_streams();

// Prints "lens: text" with control characters escaped. Safe on any thread.
void print_note(std::string_view text);

bool wants_colour(int descriptor);
// The columns of the terminal, or a readable width if it is none.
std::size_t terminal_width(int descriptor);

std::string progress_line(std::uint64_t done_bytes, std::uint64_t total_bytes, double seconds, std::size_t width);

// Appears once the work has taken a while, and only on a terminal.
class Progress {
 public:
  explicit Progress(std::uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::uint64_t bytes) { done_bytes_.fetch_add(bytes, std::memory_order_relaxed); }

 private:
  void draw_until_stopped();

  std::uint64_t total_bytes_;
  std::atomic<std::uint64_t> done_bytes_ = 0;
  bool stopped_ = false;
  std::condition_variable wake_;
  std::thread painter_;
};

}  // namespace lens::core
