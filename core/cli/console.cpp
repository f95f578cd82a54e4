#include "cli/console.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>

#include "support/text.hpp"

namespace lens::core {
namespace {

std::mutex console_mutex;
bool bar_is_drawn = false;

void erase_bar() {
  if (bar_is_drawn) std::fputs("\r\x1b[K", stderr);
  bar_is_drawn = false;
}

bool is_capable_terminal(int descriptor) {
  const char* term = std::getenv("TERM");
  return isatty(descriptor) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

// A readable width if it is no terminal.
std::size_t terminal_width(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col >= 20 ? std::min<std::size_t>(size.ws_col, 120) : 120;
}

std::string duration(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::min(seconds, 1e9) + 1);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // It gets the lowest free number.
  }
}

void print_note(std::string_view text) {
  const std::lock_guard lock(console_mutex);
  erase_bar();
  std::fprintf(stderr, "lens: %s\n", escaped(text).c_str());
}

void print_answer(std::string_view line) {
  Output out("-");
  out.print("{}\n", isatty(out.descriptor()) != 0 ? escaped(line) : std::string(line));
  out.commit();
}

Screen screen_on(Output& out) {
  const char* no_colour = std::getenv("NO_COLOR");
  const bool is_coloured = is_capable_terminal(out.descriptor()) && (no_colour == nullptr || *no_colour == '\0');
  return {out, is_coloured, terminal_width(out.descriptor())};
}

std::string progress_line(std::uint64_t done_bytes, std::uint64_t total_bytes, double seconds, std::size_t width) {
  done_bytes = std::min(done_bytes, total_bytes);
  const double share = total_bytes == 0 ? 1 : static_cast<double>(done_bytes) / static_cast<double>(total_bytes);
  const double rate = static_cast<double>(done_bytes) / seconds;
  std::string figures = fmt::format("{:3}%  {} of {}  {}/s", static_cast<int>(share * 100), byte_size(done_bytes),
                                    byte_size(total_bytes), byte_size(static_cast<std::uint64_t>(rate)));
  if (done_bytes > 0)
    figures += fmt::format("  {} left", duration(static_cast<double>(total_bytes - done_bytes) / rate));
  constexpr std::size_t cells = 16;
  if (figures.size() + cells + 4 > width) return figures.substr(0, width - 1);
  const auto filled = static_cast<std::size_t>(share * cells);
  return fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(cells - filled, '.'), figures);
}

void ProgressBar::update(std::uint64_t done_bytes, std::uint64_t total_bytes) {
  done_bytes_ = done_bytes;
  if (done_bytes == total_bytes) painter_ = {};
  if (done_bytes > 0 || !is_capable_terminal(STDERR_FILENO)) return;
  try {
    painter_ = std::jthread([this, total_bytes](const std::stop_token& stop) { draw_until(stop, total_bytes); });
  } catch (const std::exception&) {
    // The system allows no more threads, and the work goes on without a bar.
  }
}

void ProgressBar::draw_until(const std::stop_token& stop, std::uint64_t total_bytes) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  std::condition_variable_any wake;
  std::unique_lock lock(console_mutex);
  for (auto pause = 500ms; !wake.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); }); pause = 100ms) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const std::string line = progress_line(done_bytes_, total_bytes, elapsed.count(), terminal_width(STDERR_FILENO));
    std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
    bar_is_drawn = true;
  }
  erase_bar();
}

}  // namespace lens::core
