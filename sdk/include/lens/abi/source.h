/* Sources are the bytes that formats read: a file on any transport, a part of one, or a compressed stream in one. */
#ifndef LENS_ABI_SOURCE_H
#define LENS_ABI_SOURCE_H

#include "base.h"

/* Allocated by the host for each step of a codec. */
typedef struct lens_codec_step {
  uint32_t struct_size;
  const void* in;
  size_t in_bytes; /* 0 once the input is used up */
  void* out;
  size_t out_bytes;
  /* Set by the codec. */
  size_t consumed_bytes;
  size_t produced_bytes;
  int complete; /* the stream may validly end here, and all of its output has been produced */
} lens_codec_step;

/* A streaming decompressor. Lives as long as the process. */
typedef struct lens_codec {
  uint32_t struct_size;
  /* [concurrent] */
  lens_status (*create)(void** state, const lens_sink* error);
  /* [exclusive] Consumes or produces at least one byte if it can. LENS_DAMAGED for a bad stream. */
  lens_status (*step)(void* state, lens_codec_step* step, const lens_sink* error);
  /* [exclusive] */
  void (*destroy)(void* state);
  /* [exclusive] Optional. A second decoder at the same place. The host then keeps copies along the stream, and need not
   * start over to read backwards. For streams that hold whole files. */
  lens_status (*copy)(void* state, void** copy, const lens_sink* error);
} lens_codec;

enum {
  LENS_SOURCE_REMOTE = 1u << 0,    /* each read of a new place costs a round trip */
  LENS_SOURCE_SEQUENTIAL = 1u << 1 /* reading backwards decodes again from the start */
};

/* Made by the host. Lives as long as its checkpoint is open. Every function is [concurrent]. */
typedef struct lens_source {
  uint32_t struct_size;
  uint32_t flags; /* LENS_SOURCE_... */
  void* host_data;
  lens_str name;       /* the file that holds these bytes, safe to print */
  uint64_t size_bytes; /* LENS_UNKNOWN for a stream that does not declare it */

  /* Gives fewer bytes than were asked for only at the end of the source. */
  lens_status (*read)(const struct lens_source* self, uint64_t offset_bytes, void* out, size_t length_bytes,
                      size_t* read_bytes, const lens_sink* error);
  /* A range of this source, with offsets counted from its start. LENS_DAMAGED if it is out of bounds. */
  lens_status (*slice)(const struct lens_source* self, uint64_t offset_bytes, uint64_t length_bytes,
                       const struct lens_source** out, const lens_sink* error);
  /* This whole source, decompressed as it is read. `decoded_bytes` may be LENS_UNKNOWN. */
  lens_status (*decode)(const struct lens_source* self, const lens_codec* codec, uint64_t decoded_bytes,
                        const struct lens_source** out, const lens_sink* error);
  /* A copy of `bytes` under this source's name, for data that cannot be addressed in the file. */
  lens_status (*from_memory)(const struct lens_source* self, lens_str bytes, const struct lens_source** out,
                             const lens_sink* error);
  /* Frees a sequential source's decoder until the next read. The host does this itself for what it reads. */
  void (*rest)(const struct lens_source* self);
} lens_source;

#endif
