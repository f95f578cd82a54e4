/* Formats declare the names and signatures of their files. The host gathers the declarations of the formats that it
 * loads at the start, and shows them to all formats and commands, which have to choose files without opening them. */
#ifndef LENS_ABI_FILE_TYPE_H
#define LENS_ABI_FILE_TYPE_H

#include "base.h"

/* Where two types match one name, the lower kind counts. The host writes no output under a name of any kind but
 * LENS_TYPE_RUNTIME. */
enum {
  LENS_TYPE_WEIGHTS = 1u << 0, /* may be a folder's model, a further part of it, or a save of a run */
  LENS_TYPE_ARRAYS = 1u << 1,  /* the same, but beside a model it holds no parameters, as with NumPy's files */
  LENS_TYPE_EXPORT = 1u << 2,  /* weights that no format reads, so any other copy of the model comes first */
  LENS_TYPE_RUNTIME = 1u << 3, /* the same, and beside a model it is that model's export whatever it is called */
  LENS_TYPE_PIECE = 1u << 4,   /* holds the data of a folder format, and is no checkpoint by itself */
  LENS_TYPE_MARKER = 1u << 5,  /* shows that a folder is of this format. Its names are paths without wildcards. */
  LENS_TYPE_SUPPORT = 1u << 6  /* any other file that a loader takes, such as a config */
};

/* All but `struct_size` is optional. The lists that the host gives out have no NULL strings. */
typedef struct lens_file_type {
  uint32_t struct_size;
  uint32_t kind;     /* LENS_TYPE_..., or 0 for a type that is only described */
  const char* names; /* globs as for fnmatch(3), separated by spaces: "*.h5 *.hdf5" */
  lens_str signature;
  uint32_t signature_offset_bytes; /* it must lie within `lens_target.head` */
  /* "a GGUF file". Said of a file that no format takes, if it has the signature, or the name of a type without one. */
  const char* description;
} lens_file_type;

#endif
