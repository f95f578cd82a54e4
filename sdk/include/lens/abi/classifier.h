/* Classifiers say what each tensor is for, from the names, shapes and dtypes of the whole checkpoint. */
#ifndef LENS_ABI_CLASSIFIER_H
#define LENS_ABI_CLASSIFIER_H

#include "base.h"

#define LENS_EXT_CLASSIFIER "lens.classifier/1"

typedef struct lens_class {
  uint32_t struct_size;
  /* kernel, bias, norm_scale, norm_shift, embedding, adapter, buffer, quant_scale, optimizer or other */
  lens_str bucket;
  /* attention, mlp, expert, router, conv, norm, embedding, head or other */
  lens_str component;
  lens_str role;  /* equal for tensors that do the same job in different layers */
  lens_str tags;  /* words separated by spaces, such as "mask", which rules can match */
  uint64_t layer; /* or LENS_UNKNOWN */
} lens_class;

/* Frozen. */
typedef struct lens_class_sink {
  void* context;
  void (*set)(void* context, size_t tensor, const lens_class* result);
} lens_class_sink;

typedef struct lens_classifier {
  uint32_t struct_size;
  /* [concurrent] Mandatory. Sets the tensors that it knows. The first classifier to set a tensor wins, and plugins
   * from --plugin-dir come before the bundled ones. */
  lens_status (*classify)(const lens_tensor_info* const* tensors, size_t count, const lens_class_sink* results,
                          const lens_sink* error);
  /* Every tag that it can give, separated by spaces, so that a misspelt one in a config is caught. NULL if it does
   * not say: any tag may then be its own. */
  const char* tags;
} lens_classifier;

#endif
