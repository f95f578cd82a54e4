// A ZSTD_decompressStream that takes all of its input at once, and gives the text out later, as its contract allows.
// It serves one stream at a time, of up to 1 MiB.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <zstd.h>

static char taken[1 << 20];
static ZSTD_inBuffer held = {taken, 0, 0};

size_t ZSTD_decompressStream(ZSTD_DStream* stream, ZSTD_outBuffer* out, ZSTD_inBuffer* in) {
  __typeof__(&ZSTD_decompressStream) real = dlsym(RTLD_NEXT, "ZSTD_decompressStream");
  memcpy(taken + held.size, (const char*)in->src + in->pos, in->size - in->pos);
  held.size += in->size - in->pos;
  in->pos = in->size;
  return real(stream, out, &held);
}
