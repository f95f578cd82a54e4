// The files of one set, opened side by side, and what every layout does with them.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include <lens/text.hpp>

#include "lib/json_walk/json.hpp"
#include "lib/ranks/ranks.hpp"

namespace ranks {

using json_walk::Json;
using lens::PartTensor;
using lens::Shape;

inline constexpr std::uint64_t max_ranks = 100'000;

inline constexpr std::uint64_t max_absent_ranks = 16'384;

// LENS_UNSUPPORTED past either limit.
void check_rank_count(std::uint64_t count, std::uint64_t present);

// The numbers in `name`, if it is `pattern` with digits for each '#'.
std::optional<Shape> numbers_in(std::string_view name, std::string_view pattern);

std::uint64_t element_count(std::span<const std::uint64_t> shape);
// Nothing unless it is a number from 0 up, or a list of them.
std::optional<std::uint64_t> count_in(const Json& number);
std::optional<Shape> shape_in(const Json& list);

// Each rank keeps a running statistic of its own batches, unless the trainer pools them.
bool is_each_ranks_own(std::string_view name);

inline constexpr const char* mostly_absent = "most of the ranks are absent";

struct RankFile {
  std::string path;   // from the folder
  std::string label;  // goes before the names of its tensors that stay apart
  bool is_optimizer = false;
  std::string name = {};                // safe to print
  std::optional<lens::Part> part = {};  // nothing if the file is absent
  std::vector<PartTensor> tensors = {};
  std::unordered_map<std::string_view, std::size_t> positions = {};
  std::vector<bool> is_used = {};
  Json state = {};  // see `lens::document_name::state`

  // A finding says why.
  [[nodiscard]] bool is_gone() const { return !part || (part->is_damaged() && tensors.empty()); }
  [[nodiscard]] const PartTensor* find(std::string_view tensor) const;
  // Empty if it has none of that name.
  [[nodiscard]] std::string_view document(std::string_view kind) const;
};

// All of a tensor, as the values or as a copy.
lens::Slice whole(const PartTensor& tensor, std::uint32_t copy = 0);

class RankSet {
 public:
  RankSet(const lens::Folder& folder, lens::Catalog& catalog, Place place);

  // They stay where they are, and those that are absent are reported by `finish`.
  std::vector<RankFile*> open(std::vector<RankFile> files);
  // Then next to nothing could be joined, and trying would cost more than the files' size.
  [[nodiscard]] bool is_mostly_absent() const;

  // Where the weights go. Beside a model, that is under `stem`.
  void set_stem(std::string_view stem);
  [[nodiscard]] bool is_model() const { return !place_.has_model; }

  void add_weight(std::string name, Shape shape, std::vector<lens::Slice> slices);
  void add_moment(std::string name, Shape shape, std::vector<lens::Slice> slices);
  void add_lost(const std::string& name, const Shape& shape, const RankFile& file, bool is_moment = false);
  // One rank's part of a weight, where the files do not say how it was cut.
  void add_apart(const RankFile& file, const PartTensor& tensor, std::string_view name);
  // The same, for all that is left in the file and begins with `root`.
  void add_all_apart(const RankFile& file, std::string_view root = {});
  // For a tensor without elements, which only stands for one that is elsewhere.
  void drop(const PartTensor& tensor);

  // At most once for each file.
  void report_mismatch(const RankFile& file, std::string message);
  void report_unlike(const RankFile& file, const RankFile& first, std::string_view tensor);

  // Reports the absent files, and adds what is left of the others. `why_apart` ends a sentence.
  void finish(std::string_view why_apart = "the files do not say how it was cut");

 private:
  void add(lens::Joined tensor);
  void report_absent();
  void add_progress(const RankFile& file);

  const lens::Folder& folder_;
  lens::Catalog& catalog_;
  Place place_;
  std::string weights_prefix_;
  std::deque<RankFile> files_;
  std::map<const lens_part*, RankFile*> file_by_part_;
  std::set<const RankFile*> mismatched_;
  std::vector<std::string> apart_;
  lens::Joined dropped_;
};

}  // namespace ranks
