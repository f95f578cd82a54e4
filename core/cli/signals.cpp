#include "cli/signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include <initializer_list>

namespace lens::core {
namespace {

std::atomic<int> received_signal = 0;

}  // namespace

void install_signal_handlers() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { received_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  // These become errors of the write that caused them.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

bool is_interrupted() { return received_signal.load(std::memory_order_relaxed) != 0; }

void forget_interrupt() { received_signal = 0; }

void die_of_interrupt() {
  std::signal(received_signal, SIG_DFL);
  std::raise(received_signal);
  std::_Exit(128 + received_signal);
}

}  // namespace lens::core
