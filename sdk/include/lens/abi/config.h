/* How a command or an analyzer reads its section of a config. */
#ifndef LENS_ABI_CONFIG_H
#define LENS_ABI_CONFIG_H

#include "base.h"

/* A part of a config. It lives as long as the run. */
typedef struct lens_node lens_node;

/* A failure of any of these names the file and line, and is passed on as it is. */
typedef struct lens_config_reader {
  uint32_t struct_size;
  lens_status (*text)(const lens_node* node, lens_str* value, const lens_sink* error);
  lens_status (*number)(const lens_node* node, double* value, const lens_sink* error);
  lens_status (*boolean)(const lens_node* node, int* value, const lens_sink* error);
  /* An item of a list, or NULL past its end. One value stands for a list of one. */
  const lens_node* (*item)(const lens_node* node, size_t index);
  /* Fails unless the node is a mapping with no other keys than these, which are separated by spaces. */
  lens_status (*allow_keys)(const lens_node* node, lens_str keys, const lens_sink* error);
  /* `*value` is NULL if the key is absent and not `required`. */
  lens_status (*find)(const lens_node* node, lens_str key, int required, const lens_node** value,
                      const lens_sink* error);
  /* Always fails, with the node's place before `message`. */
  lens_status (*reject)(const lens_node* node, lens_str message, const lens_sink* error);
} lens_config_reader;

#endif
