// The part of Open MPI's binary interface that lens uses, which is the same from version 3 to 5.
// The library is the machine's own, so no package may link it. It is loaded when a run joins.
#pragma once

#include <dlfcn.h>

#include <string>

#include <lens/sdk/error.hpp>

namespace lens::mpi {

class OpenMpi {
  // Its components look for its symbols in the global scope.
  void* library_ = loaded(dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL));

  static void* loaded(void* address) {
    if (address != nullptr) return address;
    const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
    throw Error(LENS_FAILED, "--mpi needs Open MPI on this machine. Install it, or load its module. (" + reason + ")");
  }

  template <class Pointer>
  void find(Pointer& pointer, const char* name) {
    pointer = reinterpret_cast<Pointer>(loaded(dlsym(library_, name)));
  }

 public:
  using Handle = struct Opaque*;

  static constexpr int success = 0;
  static constexpr int thread_serialized = 2;

  OpenMpi() {
    find(world, "ompi_mpi_comm_world");
    find(byte, "ompi_mpi_byte");
    find(uint64, "ompi_mpi_uint64_t");
    find(init_thread, "MPI_Init_thread");
    find(comm_rank, "MPI_Comm_rank");
    find(comm_size, "MPI_Comm_size");
    find(iallgather, "MPI_Iallgather");
    find(test, "MPI_Test");
    find(allgatherv, "MPI_Allgatherv");
    find(bcast, "MPI_Bcast");
    find(finalize, "MPI_Finalize");
  }

  Handle world = nullptr;
  Handle byte = nullptr;
  Handle uint64 = nullptr;
  int (*init_thread)(int* argc, char*** argv, int required, int* provided) = nullptr;
  int (*comm_rank)(Handle ranks, int* rank) = nullptr;
  int (*comm_size)(Handle ranks, int* size) = nullptr;
  int (*iallgather)(const void* mine, int count, Handle type, void* all, int count_of_each, Handle type_of_all,
                    Handle ranks, Handle* request) = nullptr;
  int (*test)(Handle* request, int* is_done, void* status) = nullptr;
  int (*allgatherv)(const void* mine, int count, Handle type, void* all, const int* counts, const int* starts,
                    Handle type_of_all, Handle ranks) = nullptr;
  int (*bcast)(void* data, int count, Handle type, int root, Handle ranks) = nullptr;
  int (*finalize)() = nullptr;
};

}  // namespace lens::mpi
