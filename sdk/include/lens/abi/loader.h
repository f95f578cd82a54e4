/* A loader makes analyzers of the files that --detector names, which are written in another language. Only the command
 * line names them, never a config or a checkpoint. Everything here is [setup]. */
#ifndef LENS_ABI_LOADER_H
#define LENS_ABI_LOADER_H

#include "analyzer.h"

#define LENS_EXT_LOADER "lens.loader/1"

typedef struct lens_loader {
  uint32_t struct_size;
  const char* id; /* how the names of its files end, such as ".py" */

  /* Once for each run, with all of its files. A mistake in one is LENS_FAILED, and the message is shown as it is. */
  lens_status (*load)(const lens_str* paths, size_t count, void** loaded, const lens_sink* error);
  /* A table for LENS_EXT_WHOLE that lives until `close`, or NULL past the last. All of them are enabled. */
  const lens_analyzer* (*analyzer)(void* loaded, size_t index);
  void (*close)(void* loaded);
} lens_loader;

#endif
