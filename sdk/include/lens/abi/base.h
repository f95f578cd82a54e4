/* Types that every extension shares. The conventions are in <lens/plugin.h>. */
#ifndef LENS_ABI_BASE_H
#define LENS_ABI_BASE_H

#include <stddef.h>
#include <stdint.h>

/* An offset, size or index that is not known. */
#define LENS_UNKNOWN UINT64_MAX
#define LENS_MAX_RANK 32

/* Bytes with a length: not NUL-terminated, and not always UTF-8. Frozen. */
typedef struct lens_str {
  const char* data;
  size_t size;
} lens_str;

/* Receives bytes, and copies them. Each call appends. Frozen. */
typedef struct lens_sink {
  void* context;
  void (*write)(void* context, lens_str bytes);
} lens_sink;

/* A function that returns anything but LENS_OK first writes the cause, the place and the remedy to its `error` sink,
 * and leaves its outputs unset. A status received from the host is passed on unchanged: that is what keeps a network
 * fault from being reported as damage. */
typedef int32_t lens_status;
enum {
  LENS_OK = 0,
  LENS_NOT_FOUND = 1,   /* there is no such file or folder */
  LENS_DAMAGED = 2,     /* the bytes were read and are wrong: a finding, exit 1 */
  LENS_UNSUPPORTED = 3, /* may well be valid, but cannot be decoded or is past a limit: exit 2 */
  LENS_UNAVAILABLE = 4, /* the bytes could not be read (disk, network, a file that changed): exit 2 */
  LENS_DENIED = 5,      /* credentials are missing or were refused: exit 4 */
  LENS_CANCELLED = 6,   /* the run is being abandoned */
  LENS_FAILED = 7,      /* a fault of the plugin itself: exit 3 */
  LENS_NO_MEMORY = 8    /* an allocation was refused, for which no plugin is to blame: exit 2 */
};

/* The type of the elements that analyzers see. Always little-endian. Packed types are a `lens_encoding`. */
typedef uint32_t lens_dtype;
enum {
  LENS_BOOL = 1, /* one byte; anything but 0 is true */
  LENS_U8 = 2,
  LENS_I8 = 3,
  LENS_U16 = 4,
  LENS_I16 = 5,
  LENS_U32 = 6,
  LENS_I32 = 7,
  LENS_U64 = 8,
  LENS_I64 = 9,
  LENS_F16 = 10,
  LENS_BF16 = 11,
  LENS_F32 = 12,
  LENS_F64 = 13,
  LENS_F8_E4M3 = 14,
  LENS_F8_E5M2 = 15,
  LENS_F8_E4M3FNUZ = 16,
  LENS_F8_E5M2FNUZ = 17,
  LENS_F8_E8M0 = 18,
  LENS_C32 = 19, /* real and imaginary part, each F16 */
  LENS_C64 = 20,
  LENS_C128 = 21
};

/* Named settings, as text. */
typedef struct lens_options {
  uint32_t struct_size;
  const void* host_data;
  /* [concurrent] Returns 0 if there is no such setting. `value` lives as long as these options. */
  int (*get)(const struct lens_options* self, lens_str name, lens_str* value);
} lens_options;

/* A part of a tensor: from `begin` up to `end` along one axis, and all of the other axes. Frozen. */
typedef struct lens_region {
  uint64_t tensor; /* its `index` */
  uint64_t axis;   /* or LENS_UNKNOWN for elements in row-major order */
  uint64_t begin;
  uint64_t end;
} lens_region;

/* Something wrong that a plugin has proven. The config gives its severity; a rule that no config knows is an error. */
typedef struct lens_finding {
  uint32_t struct_size;
  lens_str rule;
  lens_str message; /* what was found, and where */
  lens_str advice;  /* what to do; empty for the rule's own advice */
  const lens_str* tensors;
  size_t tensor_count;
  lens_str file;         /* a source's `name`, or empty */
  uint64_t offset_bytes; /* the bytes at fault, or LENS_UNKNOWN */
  uint64_t length_bytes;
  uint64_t element; /* row-major index of the first bad element of the first tensor, or LENS_UNKNOWN */

  /* For baselines, which accept a finding only while its rule, subject and key are the same and its size has not
   * grown. The key tells apart the causes that one rule can find in one tensor or file, such as "trailing-bytes". It
   * holds no wording and no path, and may be empty. */
  lens_str key;
  double size; /* how much is wrong, in any unit, where more is worse: bytes, values, a distance. 0 if it has none. */

  /* From an analyzer: the parts of its tensors that are at fault, of which reports name and draw up to 64. Without a
   * `file`, the host gives the finding the bytes of the first. */
  const lens_region* regions;
  size_t region_count;
} lens_finding;

enum {
  LENS_INFO_ALIAS = 1u << 0,     /* tied to an earlier tensor */
  LENS_INFO_IN_GLOBAL = 1u << 1, /* counts towards the checkpoint's global statistics */
  LENS_INFO_FLOATING = 1u << 2,  /* holds real floating-point values, decoded ones included */
  LENS_INFO_DECODED = 1u << 3    /* a quantized weight, whose values come from several stored tensors */
};

/* A tensor as classifiers and analyzers see it. Lives as long as its checkpoint is open. */
typedef struct lens_tensor_info {
  uint32_t struct_size;
  uint32_t flags; /* LENS_INFO_... */
  uint64_t index; /* its place in the checkpoint's list, the same in every process */
  lens_str name;
  lens_str dtype_name; /* as stored: "BF16", "Q8_0" */
  lens_dtype dtype;    /* of the elements in its blocks */
  uint32_t rank;
  const uint64_t* shape;
  uint64_t element_count;
  /* See `lens_class`. Empty while classifiers run. */
  lens_str bucket;
  lens_str component;
  lens_str role;
  lens_str tags;
  uint64_t layer;
  /* For a two-input analyzer, which sees the base here: the tensor that it is compared with, of the same shape, and
   * whatever the command has to say about this pair. Valid until `finish_tensor` returns. */
  const struct lens_tensor_info* other;
  lens_str argument;
} lens_tensor_info;

enum {
  LENS_MEMBER_READABLE = 1u << 0, /* its data is there, as far as is known so far */
  LENS_MEMBER_INCLUDED = 1u << 1, /* it matches --include, or there is none */
  LENS_MEMBER_EXCLUDED = 1u << 2, /* by --exclude or --skip-optimizer */
  LENS_MEMBER_LOST = 1u << 3,     /* a finding says why, and not even its shape need be known */
  LENS_MEMBER_SIDE = 1u << 4      /* from a side file: kept beside the model, as optimizer and RNG state are */
};

/* A tensor of an open checkpoint. Allocated by the caller with `struct_size` set, and filled by the host. */
typedef struct lens_member {
  uint32_t struct_size;
  uint32_t flags;               /* LENS_MEMBER_... */
  const lens_tensor_info* info; /* valid until its checkpoint is concluded */
  uint64_t stored_bytes;        /* with those of its parts */
  uint64_t alias_of;            /* the tensor that it is tied to, or LENS_UNKNOWN */
  /* A quantized weight is listed after the stored tensors, with its true name and shape, and reads as its decoded
   * values. The stored tensors that make it up are its parts. */
  lens_str scheme;  /* empty unless it is such a weight, or of a packed type */
  uint64_t part_of; /* such a weight, or LENS_UNKNOWN */
  lens_str note;    /* why it cannot be decoded, or what to know about its scheme */
  lens_str prefix;  /* the start of its name that says which part of a folder holds it: "unet.", or nothing */
} lens_member;

enum {
  /* A loader builds a model from it, and fills that with the tensors that have its prefix. Without this flag, it only
   * lies beside them, and they may have other names or be another model's. */
  LENS_DOCUMENT_LOADED = 1u << 0
};

/* What a checkpoint declares about its tensors, such as config.json. Unlike metadata, it is in no report, so it may
 * hold paths and secrets: quote only values that are known to be neither. Its texts live as long as a member's. */
typedef struct lens_document {
  uint32_t struct_size;
  uint32_t flags;  /* LENS_DOCUMENT_... */
  lens_str name;   /* its kind, such as "config" */
  lens_str prefix; /* see `lens_member` */
  lens_str file;   /* a source's `name` */
  lens_str json;   /* one value in strict JSON */
} lens_document;

#endif
