/* Quantization schemes sit above the formats. A scheme joins several stored tensors, and perhaps a config file, into
 * one weight that can be read as its decoded values. */
#ifndef LENS_ABI_SCHEME_H
#define LENS_ABI_SCHEME_H

#include "base.h"

#define LENS_EXT_SCHEME "lens.scheme/1"

/* The parts of a weight that is being decoded. Valid during that call. */
typedef struct lens_parts {
  uint32_t struct_size;
  void* host_data;
  /* Elements of `lens_weight.parts[part]` in row-major order, of that tensor's dtype. LENS_DAMAGED if out of range. */
  lens_status (*read)(const struct lens_parts* self, size_t part, uint64_t first_element, size_t count, void* out,
                      const lens_sink* error);
} lens_parts;

enum {
  /* Its first part holds codes that are not numbers of that tensor's dtype, so no rule may judge them as such. */
  LENS_WEIGHT_PACKED = 1u << 0,
  /* Decoding in row-major order reads its parts out of order, as when they are stored transposed. */
  LENS_WEIGHT_SCATTERED = 1u << 1
};

typedef struct lens_weight_part {
  uint32_t struct_size;
  /* Optional. What its bits really are, if of the same size: LENS_F8_E8M0 for exponents stored as U8. Analyzers and the
   * decoder then see that type. */
  lens_dtype true_dtype;
  uint64_t tensor;
  lens_str tags; /* for rules, separated by spaces. They replace the classifier's. */
} lens_weight_part;

typedef struct lens_weight {
  uint32_t struct_size;
  uint32_t flags;  /* LENS_WEIGHT_... */
  lens_str name;   /* as the unquantized model has it */
  lens_str scheme; /* "nvfp4" */
  uint32_t rank;
  const uint64_t* shape;
  /* The codes first, then scales, zero points and all else that belongs to this weight. */
  const lens_weight_part* const* parts;
  size_t part_count;
  /* What a reader of the report should know. Without `decode`, the reason why the layout is not decoded. */
  lens_str note;
  /* [concurrent] Optional. Writes up to a slab of values in row-major order: whole rows of the last axis, unless a row
   * is longer than a slab or the weight is read through a view. */
  lens_status (*decode)(void* context, const lens_parts* parts, uint64_t first_element, size_t count, float* out,
                        const lens_sink* error);
  void* context;
} lens_weight;

/* A catalogued checkpoint. Valid until `recognise` returns. Functions are [exclusive] and copy their inputs. */
typedef struct lens_survey {
  uint32_t struct_size;
  void* host_data;
  const lens_tensor_info* const* tensors; /* not yet classified */
  size_t tensor_count;

  /* A tensor's index, or LENS_UNKNOWN. */
  uint64_t (*find)(const struct lens_survey* self, lens_str name);
  /* Whether no earlier scheme has taken it. A tensor that is lost may have no dtype and no shape. */
  int (*is_free)(const struct lens_survey* self, size_t tensor);
  /* Metadata, such as "metadata.format", as one JSON value. Returns 0 if there is none. */
  int (*fact)(const struct lens_survey* self, lens_str key, lens_str* json);
  /* A small file beside that of a tensor, such as "config.json", which lives as long as this survey. Empty if it is
   * absent. */
  lens_status (*read_file)(const struct lens_survey* self, size_t beside, lens_str name, lens_str* content,
                           const lens_sink* error);
  /* The bytes of tensors of at most 64 KiB that declare a scheme, read side by side. They live as long as this survey,
   * and are empty for a tensor that is larger or cannot be read. */
  lens_status (*read_tensors)(const struct lens_survey* self, const uint64_t* tensors, size_t count, lens_str* contents,
                              const lens_sink* error);
  /* `context` must stay valid until the scheme's `close`. */
  lens_status (*add_weight)(const struct lens_survey* self, const lens_weight* weight, const lens_sink* error);
  /* One of the rule `unread-tensor` makes its tensors undecodable, so that the checkpoint cannot pass. */
  lens_status (*add_finding)(const struct lens_survey* self, const lens_finding* finding, const lens_sink* error);
  /* Leaves `out` as it is past the last. */
  void (*document)(const struct lens_survey* self, size_t index, lens_document* out);
} lens_survey;

/* Every function is mandatory. */
typedef struct lens_scheme {
  uint32_t struct_size;
  int32_t order; /* Lower ones are asked first; among equals, those from --plugin-dir. Usually 0. */
  const char* id;
  const char* description;
  /* [concurrent] Runs on every checkpoint, so it must read nothing unless the names call for it. `*decoders`, if set,
   * is closed whatever the status. */
  lens_status (*recognise)(const lens_survey* survey, void** decoders, const lens_sink* error);
  /* [exclusive] */
  void (*close)(void* decoders);
  /* Every tag that it can give, as for `lens_classifier.tags`. */
  const char* tags;
} lens_scheme;

#endif
