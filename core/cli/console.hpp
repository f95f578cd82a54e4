// The terminal: its size and colours, messages on standard error, and a progress bar that gives way to them.
#pragma once

#include <atomic>
#include <thread>

#include "report/screen.hpp"

namespace lens::core {

// Where one is closed, the next file to be opened would take its number, and get what is printed. Writing to it still
// fails.
void reserve_standard_streams();

// Prints "lens: text" with control characters escaped. Safe on any thread.
void print_note(std::string_view text);

// To standard output. A script gets it as it is, and a terminal with control characters escaped.
void print_answer(std::string_view line);

// With the colours and the width of the stream that `out` writes to.
Screen screen_on(Output& out);

std::string progress_line(std::uint64_t done_bytes, std::uint64_t total_bytes, double seconds, std::size_t width);

// Appears once a pass has taken a while, and only on a terminal.
class ProgressBar {
 public:
  // See `Monitor::progress`.
  void update(std::uint64_t done_bytes, std::uint64_t total_bytes);

 private:
  void draw_until(const std::stop_token& stop, std::uint64_t total_bytes);

  std::atomic<std::uint64_t> done_bytes_ = 0;
  std::jthread painter_;
};

}  // namespace lens::core
