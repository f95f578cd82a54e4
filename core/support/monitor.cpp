#include "support/monitor.hpp"

#include <algorithm>
#include <vector>

#include "support/memory.hpp"

namespace lens::core {
namespace {

thread_local const Monitor* own_monitor = nullptr;

struct Scopes {
  std::recursive_mutex mutex;
  std::vector<const Monitor*> monitors;
};

// Never destroyed, since a plugin's threads may outlive the host's static objects.
Scopes& open_scopes() {
  static auto& scopes = *new Scopes;
  return scopes;
}

template <class Action>
auto on_monitor(Action action) {
  if (own_monitor != nullptr) return action(*own_monitor);
  Scopes& scopes = open_scopes();
  const std::lock_guard lock(scopes.mutex);
  return scopes.monitors.empty() ? action(Monitor()) : action(*scopes.monitors.back());
}

}  // namespace

MonitorScope::MonitorScope(const Monitor& monitor) : outer_(own_monitor) {
  const std::lock_guard lock(open_scopes().mutex);
  open_scopes().monitors.push_back(&monitor);
  own_monitor = &monitor;
}

MonitorScope::~MonitorScope() {
  const std::lock_guard lock(open_scopes().mutex);
  open_scopes().monitors.erase(std::ranges::find(open_scopes().monitors, own_monitor));
  own_monitor = outer_;
}

std::function<void()> with_current_monitor(std::function<void()> body) {
  return [monitor = own_monitor, body = std::move(body)] {
    own_monitor = monitor;
    body();
  };
}

Monitor current_monitor() {
  return on_monitor([](const Monitor& monitor) { return monitor; });
}

void log_note(std::string_view text) {
  on_monitor([&](const Monitor& monitor) {
    if (monitor.log) monitor.log(text);
  });
}

bool is_cancelled() {
  return on_monitor([](const Monitor& monitor) { return monitor.is_cancelled && monitor.is_cancelled(); });
}

void throw_if_cancelled() {
  if (is_cancelled()) throw Error(LENS_CANCELLED, "interrupted");
  if (was_memory_refused()) throw out_of_memory();
}

Progress::Progress(std::uint64_t total_bytes) : monitor_(own_monitor), total_bytes_(total_bytes) { report(0); }

void Progress::advance(std::uint64_t bytes) {
  done_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  // No worker waits for another to report.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const std::uint64_t done = done_bytes_.load(std::memory_order_relaxed);
  if (lock && done > 0 && done < total_bytes_) report(done);
}

void Progress::report(std::uint64_t done_bytes) const {
  if (total_bytes_ > 0 && monitor_ != nullptr && monitor_->progress) monitor_->progress(done_bytes, total_bytes_);
}

}  // namespace lens::core
