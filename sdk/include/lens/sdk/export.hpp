// The entry point of a plugin, and the host's services.
#pragma once

#include <array>
#include <string_view>

#include "error.hpp"

namespace lens {

namespace detail {
// Hidden, so that each plugin has a copy of its own.
[[gnu::visibility("hidden")]] inline const lens_host* host = nullptr;

inline void connect(const lens_host* to, const std::string& plugin) {
  host = to;
  if (to->struct_size > offsetof(lens_host, abi_revision) && to->abi_revision >= LENS_ABI_REVISION) return;
  throw Error(LENS_FAILED, "the plugin '" + plugin + "' was built for a later lens than this one, " + to->version +
                               ". Upgrade lens, or build the plugin with this one's SDK.");
}
}  // namespace detail

// Prints one line on standard error.
inline void note(std::string_view text) {
  if (detail::host != nullptr) detail::host->note(to_c(text));
}

inline bool is_cancelled() { return detail::host != nullptr && detail::host->is_cancelled() != 0; }

// For long loops and waits.
inline void throw_if_cancelled() {
  if (is_cancelled()) throw Error(LENS_CANCELLED, "interrupted");
}

}  // namespace lens

#ifndef LENS_PLUGIN_VERSION
#define LENS_PLUGIN_VERSION "0"
#endif

// Once per library: LENS_PLUGIN("my-detector", "Finds ...", lens::analyzer<MyDetector>())
#define LENS_PLUGIN(id, description, ...)                                                                           \
  extern "C" LENS_EXPORT const lens_plugin* lens_plugin_entry(const lens_host* host) {                              \
    try {                                                                                                           \
      lens::detail::connect(host, id);                                                                              \
      static const std::array extensions{__VA_ARGS__};                                                              \
      static const lens_plugin plugin{LENS_ABI_VERSION,  sizeof(lens_plugin), id, LENS_PLUGIN_VERSION, description, \
                                      extensions.data(), extensions.size()};                                        \
      return &plugin;                                                                                               \
    } catch (const std::exception& failure) {                                                                       \
      lens::note(failure.what());                                                                                   \
      return nullptr;                                                                                               \
    } catch (...) {                                                                                                 \
      return nullptr;                                                                                               \
    }                                                                                                               \
  }
