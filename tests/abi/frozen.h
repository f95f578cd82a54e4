/* What the files of the version 1 plugin share. */
#ifndef FROZEN_H
#define FROZEN_H

#include <stdlib.h>
#include <string.h>

#include "v1/lens/plugin.h"

/* Throws if FAULT_AT names this place. */
void reach(const char* place);

#define REACH() reach(__func__)
#define TEXT(literal) ((lens_str){literal, sizeof(literal) - 1})
#define TRY(call)                         \
  do {                                    \
    const lens_status status = (call);    \
    if (status != LENS_OK) return status; \
  } while (0)

static inline int equals(lens_str text, const char* expected) {
  return text.size == strlen(expected) && memcmp(text.data, expected, text.size) == 0;
}

extern const lens_transport transport;
extern const lens_format format;
extern const lens_scheme scheme;
extern const lens_digest digest;
extern const lens_classifier classifier;
extern const lens_analyzer analyzer, pair_analyzer;

#endif
