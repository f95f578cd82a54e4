// An H5Dread_chunk that writes to all of the buffer that its contract promises it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

// Declared here, since each distribution keeps hdf5.h in another folder.
int H5Dget_chunk_storage_size(int64_t dataset, const uint64_t* origin, uint64_t* bytes);

int H5Dread_chunk(int64_t dataset, int64_t transfer, const uint64_t* origin, uint32_t* skipped, void* buffer) {
  __typeof__(&H5Dread_chunk) real = dlsym(RTLD_NEXT, "H5Dread_chunk");
  uint64_t bytes = 0;
  if (H5Dget_chunk_storage_size(dataset, origin, &bytes) >= 0) memset(buffer, 0xFF, bytes);
  return real(dataset, transfer, origin, skipped, buffer);
}
