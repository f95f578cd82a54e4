// Refuses the allocation number REFUSED_CALL of those that the library REFUSED_LIBRARY asks for.
// `program` names the one that has `operator new`.
// With REFUSED_FOR_GOOD, the system grants no more pages to anyone after it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);

static const char* library;
static long refused_call;
static atomic_long calls;

// It runs after the constructors of the libraries that the program links, which come before any code of lens.
__attribute__((constructor)) static void start(void) {
  refused_call = atol(getenv("REFUSED_CALL"));
  library = getenv("REFUSED_LIBRARY");
}

static int refuses(void* caller) {
  struct dl_find_object found;
  if (library == NULL || _dl_find_object(caller, &found) != 0) return 0;
  const char* name = found.dlfo_link_map->l_name;
  if (strstr(*name != 0 ? name : "program", library) == NULL || calls++ != refused_call) return 0;
  if (getenv("REFUSED_FOR_GOOD") != NULL) setrlimit(RLIMIT_DATA, &(struct rlimit){1, 1});
  errno = ENOMEM;
  return 1;
}

void* malloc(size_t bytes) { return refuses(__builtin_return_address(0)) ? NULL : __libc_malloc(bytes); }

void* calloc(size_t count, size_t bytes) {
  return refuses(__builtin_return_address(0)) ? NULL : __libc_calloc(count, bytes);
}

void* realloc(void* old, size_t bytes) {
  return refuses(__builtin_return_address(0)) ? NULL : __libc_realloc(old, bytes);
}
