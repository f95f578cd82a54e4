#include "plugins/blame.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <span>

#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr int plugin_failure_exit_code = 3;

struct Suspects {
  std::mutex mutex;
  std::vector<std::string> paths;
  std::vector<std::string> faults;  // that have their plugin's name already
  std::terminate_handler previous_handler;
};

thread_local const std::string* path_being_loaded = nullptr;

[[noreturn]] void blame_and_exit();

// Never destroyed, since a plugin's static objects are destroyed last.
Suspects& suspects() {
  static auto& all = *new Suspects{{}, {}, {}, std::set_terminate(blame_and_exit)};
  return all;
}

std::string library_at(const void* code) {
  Dl_info info{};
  return dladdr(code, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

// The stack holds this handler, the C++ runtime, and then the code at fault. If that is the host's, no plugin is to
// blame, even one that called it.
std::string plugin_on_stack() {
  std::array<void*, 64> frames{};
  const auto depth = static_cast<std::size_t>(backtrace(frames.data(), static_cast<int>(frames.size())));
  const std::string host = library_at(reinterpret_cast<const void*>(&blame_and_exit));
  const std::lock_guard lock(suspects().mutex);
  bool in_handler = true;
  for (const void* frame : std::span(frames).first(depth)) {
    std::string library = library_at(frame);
    if (contains(suspects().paths, library)) return library;
    if (library == host && !in_handler) break;
    if (library != host) in_handler = false;
  }
  return "";
}

void blame_and_exit() {
  exit_if_out_of_memory();
  const std::string path = path_being_loaded != nullptr ? *path_being_loaded : plugin_on_stack();
  if (path.empty()) {
    suspects().previous_handler();
    std::abort();
  }
  std::string cause = std::current_exception() ? "" : "it called std::terminate";
  const lens_sink sink = sink_into(cause);
  if (cause.empty()) guard(&sink, [] { throw; });
  // The process ends here, perhaps after the last run and its monitor.
  std::fprintf(stderr, "lens: the plugin %s failed beyond recovery: %s. Report this to its author.\n",
               escaped(path).c_str(), escaped(scrubbed(cause)).c_str());
  std::_Exit(plugin_failure_exit_code);
}

}  // namespace

Error blamed(std::string_view plugin, const Error& error) {
  if (error.status() == LENS_NO_MEMORY) return out_of_memory();
  const std::lock_guard lock(suspects().mutex);
  std::string_view cause = error.what();
  if (contains(suspects().faults, cause)) return plugin_error(error.what());
  if (cause.empty()) cause = "it gave no reason";
  if (cause.ends_with('.')) cause.remove_suffix(1);
  return plugin_error(suspects().faults.emplace_back(
      fmt::format("the plugin {} failed: {}. Report this to its author.", plugin, cause)));
}

void rethrow_with_blame(const Error& error, const void* function) {
  if (error.status() > LENS_OK && error.status() < LENS_FAILED) throw error;
  throw blamed(library_at(function), error);
}

BlameWhileLoading::BlameWhileLoading(const std::string& path) {
  const std::lock_guard lock(suspects().mutex);
  suspects().paths.push_back(path);
  path_being_loaded = &path;
}

BlameWhileLoading::~BlameWhileLoading() { path_being_loaded = nullptr; }

}  // namespace lens::core
