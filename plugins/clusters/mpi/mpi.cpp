// Carries the ranks' results over MPI. MPI's default error handler stays: it ends every rank when one is lost.
#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#include <lens/sdk/export.hpp>

#include "open_mpi.hpp"

namespace {

using lens::mpi::OpenMpi;

// MPI counts in int, and a rank should not hold the results of all others at once.
constexpr std::uint64_t round_bytes = 64 << 20;

int own_rank = 0;
int rank_count = 1;

const OpenMpi& mpi() {
  static const OpenMpi library;
  return library;
}

lens_status join(std::uint32_t* rank, std::uint32_t* count, const lens_sink* error) {
  return lens::guard(error, [&] {
    int provided = 0;
    if (mpi().init_thread(nullptr, nullptr, OpenMpi::thread_serialized, &provided) != OpenMpi::success) {
      throw lens::unavailable("MPI could not start. Run lens under mpirun or srun, or leave out --mpi.");
    }
    mpi().comm_rank(mpi().world, &own_rank);
    mpi().comm_size(mpi().world, &rank_count);
    *rank = own_rank;
    *count = rank_count;
  });
}

// A rank that is done early waits here. MPI's own wait would spin, on a CPU that a slower rank may need.
std::vector<std::uint64_t> gather_sizes(std::uint64_t size) {
  // MPI may still write to them after an interrupt has ended the wait.
  static std::uint64_t mine = 0;
  static std::vector<std::uint64_t> sizes(rank_count);
  static OpenMpi::Handle request = nullptr;
  mine = size;
  mpi().iallgather(&mine, 1, mpi().uint64, sizes.data(), 1, mpi().uint64, mpi().world, &request);
  for (int is_done = 0; mpi().test(&request, &is_done, nullptr) == OpenMpi::success && is_done == 0;) {
    lens::throw_if_cancelled();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return sizes;
}

void exchange_small(lens_str mine, const std::vector<std::uint64_t>& sizes, const lens_sink* received) {
  const std::vector<int> counts(sizes.begin(), sizes.end());
  std::vector<int> starts(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::string all(starts.back() + counts.back(), '\0');
  mpi().allgatherv(mine.data, counts[own_rank], mpi().byte, all.data(), counts.data(), starts.data(), mpi().byte,
                   mpi().world);
  for (int rank = 0; rank < rank_count; ++rank)
    lens::write(received, std::string_view(all).substr(starts[rank], counts[rank]));
}

void exchange_in_turns(lens_str mine, const std::vector<std::uint64_t>& sizes, const lens_sink* received) {
  for (int rank = 0; rank < rank_count; ++rank) {
    std::string bytes = rank == own_rank ? std::string(lens::view(mine)) : std::string(sizes[rank], '\0');
    for (std::uint64_t done = 0; done < bytes.size(); done += round_bytes) {
      mpi().bcast(bytes.data() + done, static_cast<int>(std::min(round_bytes, bytes.size() - done)), mpi().byte, rank,
                  mpi().world);
    }
    lens::write(received, bytes);
  }
}

lens_status exchange(lens_str mine, const lens_sink* received, const lens_sink* error) {
  return lens::guard(error, [&] {
    constexpr std::uint64_t small_bytes_per_rank = 4096;
    const std::vector<std::uint64_t> sizes = gather_sizes(mine.size);
    const bool is_small = *std::ranges::max_element(sizes) <= small_bytes_per_rank;
    (is_small ? exchange_small : exchange_in_turns)(mine, sizes, received);
  });
}

const lens_cluster table{sizeof table, "mpi", join, exchange, [] { mpi().finalize(); }};

}  // namespace

LENS_PLUGIN("mpi", "Shares a run among the ranks of mpirun or srun", lens_extension{LENS_EXT_CLUSTER, &table})
