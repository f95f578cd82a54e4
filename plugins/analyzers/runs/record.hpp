// What is kept of each scanned tensor until the whole checkpoint can be judged.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <lens/vocabulary/tags.hpp>
#include <map>

#include "dead_rows.hpp"
#include "lib/weights/weights.hpp"
#include "run_list.hpp"

namespace lens::runs {

struct Limits {
  std::size_t shortest_bytes;
  std::uint64_t page_bytes;
  double dense;
  double sparse;
  double constant_share;
};

struct Record {
  struct Totals {
    std::uint64_t zero_runs = 0;  // the long ones
    std::uint64_t zeros_in_runs = 0;
    std::uint64_t constants_in_runs = 0;
    double varied_share = 0;
    std::uint64_t runs_left_out = 0;  // not 0 if there were too many to keep, other than those of whole rows
  } totals;
  std::vector<Run> runs;  // the long ones, and zeros of any length at either end
  DeadRows dead_rows;
};

// By the index of the tensor. Most tensors have none.
using Records = std::map<std::uint64_t, Record>;

Record make_record(const Tensor& tensor, const RunList& list, const DeadRows& dead_rows);
std::string to_bytes(const Records& records);
void add_from_bytes(std::string_view bytes, Records& records);

inline std::size_t width_of(const Tensor& tensor) { return traits(tensor.dtype()).bytes; }

// Codes with a scale for each block, which are seen as their decoded values. Only zeros are still a run then: bytes of
// zero make the scale zero.
inline bool is_block_type(const Tensor& tensor) {
  return tensor.dtype() == LENS_F32 && !is_seen_as_stored(tensor) && !tensor.has_tag(tag::packed);
}

// The grid that pruning and padding keep to. It spans as many of the last axes as it takes to tell a row's boundary
// from chance, so the 3x3 filters of one output are a row. A vector is a single row.
class Rows {
 public:
  explicit Rows(const Tensor& tensor) : total_(tensor.element_count()) {
    for (std::size_t axis = tensor.rank(); axis > 0 && length_ < 32; --axis) {
      if (axis > 1 || length_ == 1) length_ *= std::max<std::uint64_t>(tensor.shape()[axis - 1], 1);
    }
  }

  [[nodiscard]] std::uint64_t length() const { return length_; }
  [[nodiscard]] bool is_single() const { return length_ == total_; }

  // How far a run reaches into a row that it does not fill, at the worse of its ends.
  [[nodiscard]] std::uint64_t overhang(const Run& run) const {
    return std::min(run.size(), std::max((length_ - run.begin % length_) % length_, run.end % length_));
  }

  // The start or the end of one row, as the sines and cosines of position 0 are.
  [[nodiscard]] bool is_end_of_one(const Run& run) const {
    return run.size() < length_ && (run.begin % length_ == 0 || run.end % length_ == 0);
  }

  // Whether the same columns hold a run in two rows on end, which damage has no reason to do.
  [[nodiscard]] bool has_columns(const std::vector<Run>& runs) const {
    return std::adjacent_find(runs.begin(), runs.end(), [&](const Run& a, const Run& b) {
             return a.bits == b.bits && (a.begin + length_ == b.begin || a.end + length_ == b.end);
           }) != runs.end();
  }

 private:
  std::uint64_t total_;
  std::uint64_t length_ = 1;
};

struct FileRange {
  std::string_view file;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

// Nothing if the elements are compressed, or do not lie one after the other in one file.
std::optional<FileRange> file_range(const Checkpoint& checkpoint, const Tensor& tensor, const Run& run);

// Adds findings, with the names of the tensors that are tied to theirs.
class Reporter {
 public:
  explicit Reporter(Checkpoint& checkpoint);

  void add(Finding finding, const std::vector<Tensor>& tensors, const std::optional<FileRange>& range = {});

 private:
  Checkpoint& checkpoint_;
  std::multimap<std::uint64_t, std::string_view> aliases_;
};

}  // namespace lens::runs
