// The processes that share a run. Each runs the whole command, and they exchange their status wherever one may
// know what the others do not. Until it has joined, this is a cluster of one process, in which that costs nothing.
#pragma once

#include <functional>
#include <optional>

#include "plugins/registry.hpp"

namespace lens::core {

class Cluster {
 public:
  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  void join(const ClusterOffer& offer);

  [[nodiscard]] unsigned rank() const { return rank_; }
  [[nodiscard]] unsigned size() const { return size_; }
  // The one that prints and writes.
  [[nodiscard]] bool is_first() const { return rank_ == 0; }

  // Runs `step`, and throws on every rank if it threw on any. `plan` is asked for afterwards: ranks that do not agree
  // on it cannot go on together. `what` completes "the ranks disagree about".
  void together(std::string_view what, const std::function<void()>& step, const std::function<std::string()>& plan);

  // Only straight after `together`. Calls `take` with the bytes of each other rank, in their order.
  void share(std::string_view mine, const std::function<void(std::string_view)>& take);

  // The last exchange, with this rank's exit code and why it stopped short, if it did. Returns the run's exit code.
  int conclude(int exit_code, const std::string& failure);

 private:
  struct Message;

  void exchange(std::string_view mine, const std::function<void(unsigned, std::string_view)>& take);
  std::vector<Message> all_gather(const Message& mine);

  lens_cluster table_{};
  unsigned rank_ = 0;
  unsigned size_ = 1;
  bool may_leave_ = false;
  std::optional<Error> fatal_error_;  // once set, the ranks exchange nothing more
};

// Who does the reading: so many threads in each rank.
struct Workers {
  unsigned threads;
  Cluster& cluster;
  std::uint64_t tensor_memory_bytes = 0;  // see `RunOptions`
};

// The rank for each item, so that the ranks' weights are about equal and neighbours mostly stay together.
std::vector<unsigned> assign_to_ranks(const std::vector<std::uint64_t>& weights, unsigned ranks);

}  // namespace lens::core
