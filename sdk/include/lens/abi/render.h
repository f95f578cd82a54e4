/* How a command writes its part of a report. The host escapes all text for wherever it goes. These functions cannot
 * fail: the host reports a failed write itself. */
#ifndef LENS_ABI_RENDER_H
#define LENS_ABI_RENDER_H

#include "base.h"

enum { LENS_PLAIN = 0, LENS_BOLD = 1, LENS_DIM = 2, LENS_RED = 3, LENS_YELLOW = 4, LENS_GREEN = 5, LENS_BLUE = 6 };

/* Frozen. Colour is dropped off a terminal, so it must never carry meaning alone. */
typedef struct lens_span {
  lens_str text;
  uint32_t colour;
} lens_span;

enum {
  LENS_AS_NUMBER = 1, /* about four significant digits */
  LENS_AS_COUNT = 2,  /* with commas */
  LENS_AS_BYTES = 3
};

typedef struct lens_screen {
  uint32_t struct_size;
  uint32_t width; /* in columns */
  void* host_data;
  void (*line)(const struct lens_screen* self, const lens_span* spans, size_t count);
  /* Wrapped at spaces. */
  void (*paragraph)(const struct lens_screen* self, lens_span text, uint32_t indent);
  /* Rows wait for `end_table`, which has an 'l' or an 'r' for each column; the last holds for the rest. */
  void (*add_row)(const struct lens_screen* self, const lens_span* cells, size_t count);
  void (*end_table)(const struct lens_screen* self, lens_str alignment);
  /* A value as the rest of the report writes it. */
  void (*format)(double value, uint32_t style, const lens_sink* text);
} lens_screen;

typedef struct lens_json {
  uint32_t struct_size;
  void* host_data;
  /* Everything inside a `compact` one is on one line. */
  void (*begin)(const struct lens_json* self, int is_array, int compact);
  void (*end)(const struct lens_json* self);
  void (*key)(const struct lens_json* self, lens_str name);
  void (*text)(const struct lens_json* self, lens_str value);
  /* Null unless it is finite. */
  void (*number)(const struct lens_json* self, double value);
  /* A value that is already JSON, such as null, true or an integer of any size. */
  void (*literal)(const struct lens_json* self, lens_str json);
} lens_json;

#endif
