#include "plugins/library.hpp"

#include <dlfcn.h>

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <cfenv>
#include <filesystem>
#include <map>
#include <mutex>

#include "plugins/blame.hpp"
#include "support/monitor.hpp"
#include "support/secrets.hpp"

namespace lens::core {
namespace {

namespace fs = std::filesystem;

constexpr const char* entry_symbol = "lens_plugin_entry";
// More than any bundled plugin maps with all of its libraries.
constexpr std::size_t library_bytes = 64 << 20;

const lens_host host{LENS_ABI_VERSION,
                     sizeof(lens_host),
                     LENS_VERSION,
                     [](lens_str text) { log_note(scrubbed(view(text))); },
                     []() -> int { return is_cancelled(); },
                     LENS_ABI_REVISION};

// A library built with -ffast-math turns subnormals off for the whole thread as it loads.
class FloatingPointGuard {
 public:
  FloatingPointGuard() { std::fegetenv(&saved_); }
  FloatingPointGuard(const FloatingPointGuard&) = delete;
  FloatingPointGuard& operator=(const FloatingPointGuard&) = delete;
  ~FloatingPointGuard() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

// An exception from a static initialiser leaves the dynamic loader locked, so it has to end the process.
void load(boost::dll::shared_library& library, const std::string& path, std::error_code& failure) noexcept {
  try {
    library.load(fs::path(path), boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local, failure);
  } catch (...) {
    std::terminate();  // From here, the handler can still read the exception.
  }
}

}  // namespace

std::string bundled_plugin_folder() {
  return boost::dll::program_location().parent_path().parent_path() / LENS_PLUGIN_SUBDIR;
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<std::string> libraries_in(const std::string& folder) {
  std::vector<std::string> paths;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.path().extension() == ".so") paths.push_back(fs::canonical(entry.path()));
    }
  } catch (const fs::filesystem_error& error) {
    if (error.code() == std::errc::not_enough_memory) throw out_of_memory();
    throw plugin_error(fmt::format("cannot read {} in search of plugins: {}. Check the path and its permissions.",
                                   error.path1().string(), error.code().message()));
  }
  std::ranges::sort(paths);
  return paths;
}

const lens_plugin* enter_library(const std::string& path) {
  // Never destroyed: a plugin's threads and static objects may outlive any point at which it could be unloaded.
  static auto& loaded = *new std::vector<boost::dll::shared_library>();
  // A plugin is entered once, however many registries have it.
  static std::map<std::string, const lens_plugin*> entered;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (entered.contains(path)) return entered[path];
  const FloatingPointGuard floating_point;
  const BlameWhileLoading blame(path);
  std::error_code failure;
  boost::dll::shared_library& library = loaded.emplace_back();
  load(library, path, failure);
  if (failure) {
    // The loader gives no error number when it cannot map a library.
    if (!has_room_for(library_bytes)) throw out_of_memory();
    const char* cause = dlerror();
    throw plugin_error(fmt::format("cannot load the plugin {}: {}. Rebuild it, or remove it.", path,
                                   cause != nullptr ? cause : failure.message()));
  }
  if (!library.has(entry_symbol)) {
    throw plugin_error(
        fmt::format("{} is not a lens plugin: it does not export {}. Add LENS_PLUGIN to it, or move it "
                    "out of the plugin folder.",
                    path, entry_symbol));
  }
  const lens_plugin* declared = nullptr;
  std::string cause;
  const lens_sink error = sink_into(cause);
  if (guard(&error, [&] { declared = library.get<decltype(lens_plugin_entry)>(entry_symbol)(&host); }) != LENS_OK) {
    throw plugin_error(fmt::format("the plugin {} could not start: {}. Rebuild or remove it.", path, cause));
  }
  return entered[path] = declared;
}

}  // namespace lens::core
