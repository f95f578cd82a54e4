/* An open checkpoint whose tensors can be read whole, in any order, whatever their format, sharding or quantization. */
#ifndef LENS_ABI_TENSORS_H
#define LENS_ABI_TENSORS_H

#include "base.h"

/* Gives the memory that a tensor is read into, aligned to the size of an element. It stays the plugin's. Frozen. */
typedef struct lens_memory {
  void* context;
  lens_status (*allocate)(void* context, size_t bytes, void** memory, const lens_sink* error);
} lens_memory;

/* Functions are [exclusive]. */
typedef struct lens_tensors {
  uint32_t struct_size;
  void* host_data;
  lens_str name;         /* of the target, safe to print */
  uint64_t serial;       /* never 0, and never that of another checkpoint in this process */
  uint64_t budget_bytes; /* the most that a plugin may hold of its tensors at once: --tensor-memory */
  size_t tensor_count;   /* the stored tensors, and then the quantized weights */

  /* As those of `lens_checkpoint`. */
  void (*member)(const struct lens_tensors* self, size_t tensor, lens_member* out);
  int (*fact)(const struct lens_tensors* self, size_t index, lens_str* key, lens_str* json);
  void (*document)(const struct lens_tensors* self, size_t index, lens_document* out);

  /* `*tensor` is LENS_UNKNOWN if there is none. A quantized weight hides a part of the same name. */
  lens_status (*find)(const struct lens_tensors* self, lens_str name, uint64_t* tensor, const lens_sink* error);
  /* What a rule reads by this name when it judges this tensor, such as "config.hidden_size". NaN if there is none. */
  lens_status (*number)(const struct lens_tensors* self, size_t tensor, lens_str name, double* value,
                        const lens_sink* error);

  /* Reads all values in row-major order. `dtype` is the tensor's own, or LENS_F32 or LENS_F64, in which a complex
   * number gives its modulus. `held_bytes` is what the plugin still holds from earlier calls. If the two together pass
   * the budget, nothing is allocated, and the status is LENS_UNSUPPORTED. */
  lens_status (*read)(const struct lens_tensors* self, size_t tensor, lens_dtype dtype, uint64_t held_bytes,
                      const lens_memory* memory, const lens_sink* error);
} lens_tensors;

#endif
