#include <malloc.h>

#include "cli/run.hpp"

int main(int argc, char** argv) {
#ifdef M_MXFAST
  // glibc would put off merging small freed blocks, and later walk millions of them, none of them in the cache.
  mallopt(M_MXFAST, 0);
#endif
  return lens::core::run({argv + 1, argv + argc});
}
