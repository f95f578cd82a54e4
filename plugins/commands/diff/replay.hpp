// Adds a low-rank update to the base as its blocks pass, and holds the merged tensor against the result.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <vector>

#include "lib/pair_stats/pair_stats.hpp"
#include "replay_kernels.hpp"

namespace lens::diff {

// Along which DoRA gives each channel its own norm.
enum class Channels : std::uint32_t { none, rows, columns };

// What an adapter adds to one tensor, seen as a matrix: `left` [rows, rank] times `right` [rank, columns]. In a stack
// of experts, each one's rows have their own right matrix.
struct Update {
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::uint64_t rank = 0;
  std::uint64_t experts = 1;
  std::vector<float> left = {};  // includes the scale
  std::vector<float> right = {};
  Channels channels = Channels::none;
  std::vector<float> magnitudes = {};
  std::vector<std::uint64_t> new_rows = {};  // which take the place of the base's; sorted
  std::vector<float> new_values = {};
};

// One way in which the merge may have been computed.
struct Replay {
  double factor = 1;             // on the update
  double precision = 0x1p-24;    // to which the two matrices and their product were rounded
  bool rounds_twice = false;     // a sum was stored on the way
  bool is_transposed = false;    // the update of a square matrix
  bool keeps_magnitudes = true;  // DoRA's
};

struct Replayed {
  pair_stats::Result result;  // with the expected values as the base
  double change_squares = 0;  // of the exact update
  double kept_change = 0;     // its product with the update that was stored
};

// The two-input analyzer. Its argument comes from one of the three `ask` functions.
class Replayer {
 public:
  static constexpr const char* id = "merge-replay";

  // The detail is a float for each channel: the norm of the base plus the update.
  static std::string ask_norms(const Update& update, const Replay& replay);
  // The detail is a double: the factor on the update that comes closest to the merged tensor.
  static std::string ask_factor(const Update& update, const Replay& replay);
  // The detail is a `Replayed`. `norms` is the first one's, or empty without DoRA.
  static std::string ask_check(const Update& update, const Replay& replay, std::string_view norms);

  struct State {
    Replayed replayed;
    std::vector<double> sums;  // for each channel
  };

  static AnalyzerSpec spec() { return {id, "Checks that a tensor is another one plus a low-rank update"}; }
  void update(State& state, const Block& base, const Block& other);
  static void merge(State& state, const State& next);
  static void finish(const State& state, const Tensor& tensor, Metrics& metrics);

 private:
  std::vector<float> update_ = std::vector<float>(LENS_MAX_BLOCK_ELEMENTS);
  std::vector<float> scratch_ = std::vector<float>(2 * std::size_t{LENS_MAX_BLOCK_ELEMENTS});
};

}  // namespace lens::diff
