/* Transports give bytes: a size, positional reads and folder listings. Every format works on every transport. */
#ifndef LENS_ABI_TRANSPORT_H
#define LENS_ABI_TRANSPORT_H

#include "base.h"

#define LENS_EXT_TRANSPORT "lens.transport/1"

enum {
  LENS_ENTRY_FILE = 1,
  LENS_ENTRY_FOLDER = 2,
  LENS_ENTRY_MAYBE_FOLDER = 3 /* not a file, on a store that cannot tell whether a folder exists */
};

/* Receives the entries of a folder, in any order. Frozen. */
typedef struct lens_entry_sink {
  void* context;
  void (*add)(void* context, lens_str name, uint32_t kind);
} lens_entry_sink;

typedef struct lens_entry {
  uint32_t struct_size;
  uint32_t kind; /* LENS_ENTRY_... */
  lens_str name;
  /* For a file, as far as the store tells. The version changes with every write, and a later one sorts higher. */
  uint64_t size_bytes;
  lens_str version;
} lens_entry;

/* As `lens_entry_sink`, with what shows that a file has changed. Frozen. */
typedef struct lens_listing_sink {
  void* context;
  void (*add)(void* context, const lens_entry* entry);
} lens_listing_sink;

/* Allocated and zeroed by the host; filled by `open`. */
typedef struct lens_opened {
  uint32_t struct_size;
  uint32_t kind; /* LENS_ENTRY_... */
  void* file;    /* for a file: the handle for `read` and `close` */
  uint64_t size_bytes;
  /* Above 0 where each read has a high latency. The host then caches small reads, merges neighbouring ranges and
   * reads ahead with up to this many reads at once. */
  uint32_t parallel_reads;
  /* Optional. What the store says the SHA-256 of the content is, in hexadecimal. Lives as long as `file`. */
  lens_str sha256;
} lens_opened;

/* Functions are mandatory unless marked. */
typedef struct lens_transport {
  uint32_t struct_size;
  const char* schemes; /* separated by spaces: "http https". An address without a scheme is "file". */

  /* [setup] Once per run, before the first use. `options` outlive the transport. "anon" and "requester-pays" are "true"
   * if those flags were given. */
  lens_status (*create)(const lens_options* options, void** transport, const lens_sink* error);
  /* [setup] After every file was closed. */
  void (*destroy)(void* transport);

  /* [concurrent] With `file_only`, a folder need not be looked for and may be LENS_NOT_FOUND. */
  lens_status (*open)(void* transport, lens_str address, int file_only, lens_opened* opened, const lens_sink* error);
  /* [concurrent] Fills all of `out`; the range lies within `size_bytes`. A file that has changed since `open` is
   * LENS_UNAVAILABLE. Never LENS_DAMAGED. */
  lens_status (*read)(void* file, uint64_t offset_bytes, void* out, size_t length_bytes, const lens_sink* error);
  /* [exclusive] After the scan: LENS_UNAVAILABLE if the file has changed in a way that `read` could not notice. */
  lens_status (*check_unchanged)(void* file, const lens_sink* error);
  /* [exclusive] */
  void (*close)(void* file);
  /* [concurrent] LENS_UNSUPPORTED if the store cannot list. */
  lens_status (*list)(void* transport, lens_str folder, const lens_entry_sink* entries, const lens_sink* error);

  /* [concurrent] The address of `path` (segments joined by '/', none of them "..") in the folder `base`, or beside
   * the file `base`. Works on the text: links are not resolved. */
  lens_status (*join)(void* transport, lens_str base, int base_is_folder, lens_str path, const lens_sink* address,
                      const lens_sink* error);
  /* [concurrent] The address as it may be printed, without any secret. */
  lens_status (*display)(void* transport, lens_str address, const lens_sink* text, const lens_sink* error);

  /* [concurrent] Optional, for files without `parallel_reads`. The range, of some MiB within `size_bytes`, will soon be
   * read: bring it into a cache. It is called on threads that do nothing else, so it may wait. It cannot fail. */
  void (*prefetch)(void* file, uint64_t offset_bytes, size_t length_bytes);

  /* [concurrent] Optional. Sees each address of these schemes that a user names, and each path that does not exist,
   * before it is opened. If it stands for another address, of any scheme, writes that one to `actual`: a web page's
   * for the file that it shows, or a remote one's for a local copy. Otherwise writes nothing. Makes no request. */
  lens_status (*locate)(void* transport, lens_str address, const lens_sink* actual, const lens_sink* error);

  /* [concurrent] Optional. As `list`, but it asks the store again, and forgets what it remembered below the folder.
   * Without it, `lens watch` sees only files that come and go. */
  lens_status (*list_anew)(void* transport, lens_str folder, const lens_listing_sink* entries, const lens_sink* error);
  /* [exclusive] Optional. Looks beside the file for its SHA-256. If there is one, writes it in hexadecimal, and the
   * printable name of the file that gives it. That comes before `lens_opened.sha256`. */
  lens_status (*find_sha256)(void* file, const lens_sink* hex, const lens_sink* origin, const lens_sink* error);
} lens_transport;

#endif
