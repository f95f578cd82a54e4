/* Formats describe; the host reads.
 *
 * A tensor is made of pieces. A piece is a box of the tensor, laid out with strides in a storage. A storage is a
 * range of a source, perhaps with a checksum. The host checks overflow, bounds, gaps and overlaps, finds tied tensors,
 * reports storages past the end of their file as `truncated`, and verifies checksums while it scans. */
#ifndef LENS_ABI_FORMAT_H
#define LENS_ABI_FORMAT_H

#include "base.h"
#include "file_type.h"
#include "source.h"
#include "transport.h"

#define LENS_EXT_FORMAT "lens.format/1"

/* A file or folder to be read. Lives as long as its checkpoint is open. Every function is [concurrent]. */
typedef struct lens_target {
  uint32_t struct_size;
  void* host_data;
  lens_str name;             /* safe to print */
  const lens_source* source; /* NULL for a folder */
  lens_str head;             /* a file's first 4096 bytes, or all of a shorter one */

  /* Opens a file in this folder, or beside this file. Opening one again costs nothing. A path that is absolute or
   * has a ".." segment is LENS_DAMAGED; an absent file is LENS_NOT_FOUND. */
  lens_status (*open)(const struct lens_target* self, lens_str path, const lens_source** out, const lens_sink* error);
  /* Lists this folder (an empty path) or one below it, sorted by name. LENS_UNSUPPORTED if the store cannot. */
  lens_status (*list)(const struct lens_target* self, lens_str path, const lens_entry_sink* entries,
                      const lens_sink* error);
  /* The printable name of a path, whether or not it exists. */
  lens_status (*name_of)(const struct lens_target* self, lens_str path, const lens_sink* name, const lens_sink* error);

  const lens_file_type* const* file_types; /* of all formats */
  size_t file_type_count;
} lens_target;

/* Where a box's elements lie in a storage. */
typedef struct lens_layout {
  uint32_t struct_size;
  uint64_t offset_bytes;           /* of the first element, from the start of the storage */
  const uint64_t* stride_elements; /* one per axis, or NULL for dense row-major */
  uint32_t rank;                   /* the number of strides */
} lens_layout;

enum { LENS_CHECKSUM_NONE = 0, LENS_CHECKSUM_CRC32 = 1, LENS_CHECKSUM_CRC32C = 2 };

enum {
  LENS_STORAGE_BIG_ENDIAN = 1u << 0,
  /* `checksum` is the offset in `source` of a little-endian u32. A stored 0 means that none was recorded. */
  LENS_STORAGE_CHECKSUM_IN_SOURCE = 1u << 1
};

struct lens_storage;

/* Receives the answer of `lens_storage.locate`. Frozen. */
typedef struct lens_location_sink {
  void* context;
  /* `layout`, unless NULL, replaces that of every piece in the storage. */
  void (*set)(void* context, const struct lens_storage* exact, const lens_layout* layout);
} lens_location_sink;

typedef struct lens_storage {
  uint32_t struct_size;
  uint32_t flags; /* LENS_STORAGE_... */
  const lens_source* source;
  uint64_t offset_bytes;
  uint64_t length_bytes;
  uint32_t checksum_kind; /* LENS_CHECKSUM_..., over the whole range */
  uint64_t checksum;

  /* [concurrent] Optional. For data behind a header of its own, which would cost one read per storage to catalog.
   * The range above is then the envelope: every byte that `locate` and the data need. The host calls this at most
   * once, just before it reads the data. LENS_DAMAGED and LENS_UNSUPPORTED affect only this storage's tensors. */
  lens_status (*locate)(void* context, const lens_location_sink* location, const lens_sink* error);
  void* context;
} lens_storage;

typedef struct lens_piece {
  uint32_t struct_size;
  uint64_t storage;       /* from `add_storage` */
  const uint64_t* origin; /* one per axis of the tensor. Both NULL: the whole tensor. */
  const uint64_t* extent;
  const lens_layout* layout; /* NULL: dense row-major from the start of the storage */
} lens_piece;

/* A stored type that is not a `lens_dtype`: blocks of `bytes_per_block` that each decode to `values_per_block`
 * elements of the tensor's `dtype`. With one value per block, strides count blocks. With more, the tensor must be one
 * dense row-major piece, and its last block may be partly used. */
typedef struct lens_encoding {
  uint32_t struct_size;
  uint32_t values_per_block;
  uint32_t bytes_per_block;
  /* [concurrent] Decodes whole blocks, given in row-major order. `first_element` is the index of the first value. */
  lens_status (*decode)(void* context, const void* blocks, size_t block_count, uint64_t first_element, void* out,
                        const lens_sink* error);
  void* context;
} lens_encoding;

enum {
  LENS_TENSOR_STORED = 0,
  LENS_TENSOR_LOST = 1, /* its bytes are gone. A finding lists it, or `note` names the file whose finding should. */
  LENS_TENSOR_PLACEHOLDER = 2, /* saved without data, as a meta tensor is */
  LENS_TENSOR_UNDECODABLE = 3  /* the host reports it as `unread-tensor`, with `note` as the reason */
};

typedef struct lens_tensor {
  uint32_t struct_size;
  uint32_t state; /* LENS_TENSOR_... */
  lens_str name;
  lens_dtype dtype;    /* of the decoded elements. May be 0 unless the tensor is stored. */
  lens_str dtype_name; /* empty for the name of `dtype` */
  uint32_t rank;
  const uint64_t* shape;
  const lens_piece* const* pieces; /* must cover the shape exactly once */
  size_t piece_count;
  const lens_encoding* encoding; /* optional */
  lens_str note;

  /* [concurrent] Optional, instead of pieces: writes elements of `dtype` in row-major order. */
  lens_status (*read)(void* context, uint64_t first_element, size_t count, void* out, const lens_sink* error);
  void* context;
} lens_tensor;

/* Another file of the same checkpoint, catalogued by whichever format recognises it. Lives until `describe` returns. */
typedef struct lens_part {
  uint32_t struct_size;
  uint32_t exists;
  uint32_t damaged; /* it has findings of its own, so its list of tensors may be short */
  void* host_data;
  lens_str name;
  const lens_str* tensor_names;
  size_t tensor_count;
  uint32_t is_side; /* its format called `mark_side` */

  /* [concurrent] These two are for before `adopt`, and leave `out` as it is past the last. Of a tensor, only the state,
   * name, dtype, rank and shape are filled in. */
  void (*tensor)(const struct lens_part* self, size_t index, lens_tensor* out);
  void (*document)(const struct lens_part* self, size_t index, lens_document* out);
} lens_part;

/* Elements of a part's tensor, and their place in a joined tensor: a box, or else a run in row-major order. */
typedef struct lens_slice {
  uint32_t struct_size;
  /* 0 for the joined tensor's values. The slices of each other number make up a copy, which the host reads too. A copy
   * that differs by more than rounding to its own dtype is `state-mismatch`. */
  uint32_t copy;
  const lens_part* part;
  size_t tensor;

  const uint64_t* extent; /* one per axis, or NULL for a run */
  const uint64_t* from_origin;
  const uint64_t* to_origin;

  uint64_t count;
  uint64_t from_element;
  uint64_t to_element;
} lens_slice;

typedef struct lens_joined {
  uint32_t struct_size;
  uint32_t is_side;
  lens_str prefix; /* as for `adopt` */
  lens_str name;   /* empty to make nothing of the slices, which suits tensors without elements */
  uint32_t rank;
  const uint64_t* shape;
  const lens_slice* const* slices;
  size_t slice_count;
} lens_joined;

/* What a file of a folder is to the checkpoint. */
enum {
  LENS_FILE_PART = 0,        /* a loader uses it, so it is read */
  LENS_FILE_ALTERNATIVE = 1, /* the same model in another form, or another save, which the loader does not take */
  LENS_FILE_UNRELATED = 2
};

/* A file in an archive. */
typedef struct lens_archive_member {
  uint32_t struct_size;
  lens_str path;             /* relative, without empty, "." or ".." segments */
  const lens_source* source; /* of a known size, or NULL if it cannot be read */
  lens_str reason;           /* why not, to follow its name: "is encrypted. Decrypt the archive first." */
  uint32_t has_crc32;
  uint32_t crc32;
} lens_archive_member;

/* Collects a format's description. Lives until `describe` returns. Functions are [exclusive] and copy their inputs;
 * `context` pointers must stay valid until the format's `close`. */
typedef struct lens_catalog {
  uint32_t struct_size;
  void* host_data;

  lens_status (*add_storage)(const struct lens_catalog* self, const lens_storage* storage, uint64_t* id,
                             const lens_sink* error);
  /* A tensor that is inconsistent becomes a finding, not a failure of this call. */
  lens_status (*add_tensor)(const struct lens_catalog* self, const lens_tensor* tensor, const lens_sink* error);
  lens_status (*add_finding)(const struct lens_catalog* self, const lens_finding* finding, const lens_sink* error);
  /* Metadata for the report, such as "epoch". `json` is one JSON value. */
  lens_status (*add_fact)(const struct lens_catalog* self, lens_str key, lens_str json, const lens_sink* error);
  /* Something inside a file that was not read, and that holds no weights. For whole files, see `add_file`. */
  lens_status (*add_left_out)(const struct lens_catalog* self, lens_str path, lens_str reason, const lens_sink* error);

  /* Catalogs files (paths as for `lens_target.open`) side by side, and fills `parts[0..count)`. */
  lens_status (*open_parts)(const struct lens_catalog* self, const lens_str* paths, size_t count,
                            const lens_part** parts, const lens_sink* error);
  /* The same for a container's member. */
  lens_status (*open_nested)(const struct lens_catalog* self, const lens_source* source, const lens_part** part,
                             const lens_sink* error);
  /* Adds a part's tensors and findings, with `prefix` before each name. At most once per part. */
  lens_status (*adopt)(const struct lens_catalog* self, const lens_part* part, lens_str prefix, const lens_sink* error);

  /* Runs `job` for 0..count on the host's threads, enough of them to hide a remote store's latency. Jobs must not
   * touch the catalog. Returns the failure of the lowest index. */
  lens_status (*for_each)(const struct lens_catalog* self, size_t count,
                          lens_status (*job)(void* context, size_t index, const lens_sink* error), void* context,
                          const lens_sink* error);
  /* What the checkpoint says the SHA-256 of one of its files is, in hexadecimal. */
  lens_status (*add_sha256)(const struct lens_catalog* self, const lens_source* file, lens_str hex,
                            const lens_sink* error);

  /* Something that a loader would use cannot be checked. The rest goes on, and the exit code is 2. */
  lens_status (*add_unchecked)(const struct lens_catalog* self, lens_str message, const lens_sink* error);
  /* Says that a part, or with NULL this target, is a side file: it belongs beside a model, as a scheduler's state
   * does, and is whole without any tensor. Before `adopt`. */
  void (*mark_side)(const struct lens_catalog* self, const lens_part* part);
  /* Enters a file, or a folder with all that is in it, in the inventory. `kind` is LENS_FILE_... A file that is read
   * through `open_parts` and adopted, or that holds a storage, is a part without this call. */
  lens_status (*add_file)(const struct lens_catalog* self, lens_str path, uint32_t kind, lens_str reason,
                          const lens_sink* error);
  /* Catalogs a folder below this one, whole. A format that takes the inventory may give an empty path too, and gets
   * a part that exists only if a format that is not auxiliary recognises the folder. */
  lens_status (*open_folder)(const struct lens_catalog* self, lens_str path, const lens_part** part,
                             const lens_sink* error);
  /* Whether the inventory has this path already, by itself or through a folder above it. */
  int (*is_in_inventory)(const struct lens_catalog* self, lens_str path);
  /* Reads the first values of one of a part's tensors, before `adopt`. `*count` is the room in `values`, and becomes
   * the number read: 0 unless they are plain floating-point values that can be read, in a run that reads weights. */
  lens_status (*peek)(const struct lens_catalog* self, const lens_part* part, size_t tensor, double* values,
                      size_t* count, const lens_sink* error);
  /* [concurrent] Whether a format that is not auxiliary takes this file for its own. It is only probed. */
  lens_status (*has_format)(const struct lens_catalog* self, lens_str path, int* answer, const lens_sink* error);
  lens_status (*add_document)(const struct lens_catalog* self, const lens_document* document, const lens_sink* error);
  /* Adds a tensor that is made of the parts' tensors, before `adopt`, which then leaves out those tensors and
   * the part's metadata. It is lost if one that holds its values is. */
  lens_status (*join)(const struct lens_catalog* self, const lens_joined* tensor, const lens_sink* error);
  /* As `add_sha256`, for a hash that a file carries of its own bytes from `offset_bytes` on, under this key. */
  lens_status (*add_inner_sha256)(const struct lens_catalog* self, const lens_source* file, uint64_t offset_bytes,
                                  lens_str hex, lens_str key, const lens_sink* error);
  /* Catalogs the file or folder at `path` among an archive's members, as if they were unpacked and the user had named
   * it. The part does not exist if no format recognises it, and is damaged if the archive has a finding. In a run that
   * reads weights, the members' checksums are verified first.
   * LENS_UNSUPPORTED for a target that is one of a folder's files, since no loader would unpack it. */
  lens_status (*open_archive)(const struct lens_catalog* self, const lens_archive_member* const* members, size_t count,
                              lens_str path, const lens_part** part, const lens_sink* error);
} lens_catalog;

enum {
  LENS_MATCH_NONE = 0,
  LENS_MATCH_BY_NAME = 9,      /* only the file's name suggests it */
  LENS_MATCH_LAST_RESORT = 10, /* it can only say why nothing reads the target */
  LENS_MATCH_POSSIBLE = 40,
  LENS_MATCH_LIKELY = 70,
  LENS_MATCH_CERTAIN = 100 /* no other format is asked */
};

enum {
  /* Holds no tensors itself but picks files, or explains why there are none. It is still asked under --format, and
   * the report names the format of its parts. */
  LENS_FORMAT_AUXILIARY = 1u << 0,
  /* Takes the inventory of folders. It gets every folder that its probe accepts at all, ahead of other formats, and
   * hands theirs to them with `open_folder`. */
  LENS_FORMAT_INVENTORY = 1u << 1
};

/* Every function is mandatory. */
typedef struct lens_format {
  uint32_t struct_size;
  uint32_t flags; /* LENS_FORMAT_... */
  const char* id; /* for --format and the report */
  const char* description;

  /* [concurrent] How sure it is, from 0 to 100, that the target is of this format, damaged or not. */
  lens_status (*probe)(const lens_target* target, uint32_t* match, const lens_sink* error);
  /* [concurrent] Describes whatever survives, and adds findings for the rest. LENS_DAMAGED becomes a `malformed`
   * finding beside what was added so far. `*reader`, if set, is closed whatever the status. */
  lens_status (*describe)(const lens_target* target, const lens_catalog* catalog, void** reader,
                          const lens_sink* error);
  /* [exclusive] After the last use of any `context`. */
  void (*close)(void* reader);

  /* Optional. Without them, its files are found in a folder only by their content, and are never its model. */
  const lens_file_type* const* file_types;
  size_t file_type_count;

  /* [setup] Optional, with LENS_FORMAT_INVENTORY. For --recursive: names what may be a checkpoint in a folder, and not
   * below it. An empty name is the folder itself. The host opens them in this order, and passes over any that has
   * turned out to be a part of an earlier one. */
  lens_status (*find_checkpoints)(const lens_target* folder, const lens_entry_sink* found, const lens_sink* error);
} lens_format;

#endif
