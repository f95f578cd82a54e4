/* The C interface between lens and its plugins. C++ authors can use <lens/sdk.hpp> instead.
 *
 * Compatibility
 *   - A struct that begins with `struct_size` only ever grows at its end. Whoever fills one sets `struct_size` to
 *     its sizeof; the reader treats missing fields as zero. Such structs nest by pointer, never by value.
 *   - A plugin works in every later host. It need not work in an earlier one: see `lens_host.abi_revision`.
 *   - Abilities are named extensions such as "lens.format/1". A published name or number never changes meaning,
 *     and the host ignores extensions that it does not know.
 *   - No exception crosses this boundary, whoever allocates frees, and libraries are never unloaded.
 *   - Pointers passed to a function are borrowed for that call, unless its comment says otherwise.
 *
 * Threads
 *   [setup]       called from one thread, while nothing else in the plugin runs for that object.
 *   [exclusive]   called from any thread, but never twice at once on the same object.
 *   [concurrent]  called from many threads at once.
 */
#ifndef LENS_PLUGIN_H
#define LENS_PLUGIN_H

#include "abi/analyzer.h"
#include "abi/base.h"
#include "abi/classifier.h"
#include "abi/cluster.h"
#include "abi/command.h"
#include "abi/config.h"
#include "abi/digest.h"
#include "abi/format.h"
#include "abi/loader.h"
#include "abi/scheme.h"
#include "abi/transport.h"

#ifdef __cplusplus
extern "C" {
#endif

#define LENS_ABI_VERSION 1u
#define LENS_ABI_REVISION 1u /* rises with each release that adds to version 1 */
#define LENS_EXPORT __attribute__((visibility("default")))

/* What the host offers every plugin. Lives as long as the process. */
typedef struct lens_host {
  uint32_t abi_version;
  uint32_t struct_size;
  const char* version;
  /* [concurrent] Prints one line on standard error. */
  void (*note)(lens_str text);
  /* [concurrent] Non-zero once the run is being abandoned. Long waits poll it and return LENS_CANCELLED. */
  int (*is_cancelled)(void);
  /* Its LENS_ABI_REVISION. lens 0.1.0 lacks this field. A plugin that refuses to start under a lower revision than its
   * own, as LENS_PLUGIN does, may use every field of the host's structs without looking at `struct_size`. */
  uint32_t abi_revision;
} lens_host;

/* One ability. Frozen. */
typedef struct lens_extension {
  const char* name;  /* LENS_EXT_... */
  const void* table; /* the struct that belongs to that name */
} lens_extension;

/* Everything reachable from here must live as long as the process. */
typedef struct lens_plugin {
  uint32_t abi_version; /* LENS_ABI_VERSION. The host reads nothing further if it differs from its own. */
  uint32_t struct_size;
  const char* id; /* unique among the loaded plugins */
  const char* version;
  const char* description;
  const lens_extension* extensions;
  size_t extension_count;
} lens_plugin;

/* [setup] The one symbol that a plugin exports. Called once. NULL means that the plugin could not start. */
LENS_EXPORT const lens_plugin* lens_plugin_entry(const lens_host* host);

#ifdef __cplusplus
}
#endif

#endif
