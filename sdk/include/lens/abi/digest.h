/* Cryptographic hashes of whole files. They are a plugin's, so that a run that needs none loads no library for them. */
#ifndef LENS_ABI_DIGEST_H
#define LENS_ABI_DIGEST_H

#include "base.h"

#define LENS_EXT_DIGEST "lens.digest/1"

#define LENS_DIGEST_SHA256 "sha256"

/* Every function is mandatory, and [exclusive] per state. */
typedef struct lens_digest {
  uint32_t struct_size;
  const char* id; /* the algorithm, by which the host asks for it: LENS_DIGEST_... */
  lens_status (*create)(void** state, const lens_sink* error);
  lens_status (*update)(void* state, lens_str bytes, const lens_sink* error);
  /* Writes the digest in lower-case hexadecimal. */
  lens_status (*finish)(void* state, const lens_sink* hex, const lens_sink* error);
  void (*destroy)(void* state);
} lens_digest;

#endif
