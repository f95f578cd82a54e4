// What `lens diff` finds out. It holds no handle of the host's, so it outlives the checkpoints.
#pragma once

#include <array>
#include <lens/vocabulary/tags.hpp>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lib/alignment/views.hpp"
#include "tolerance.hpp"

namespace lens::diff {

using alignment::coordinates;
using alignment::Shape;

enum class Status { identical, close, changed, reshaped, added, removed, not_compared };
inline constexpr std::array<std::string_view, 7> status_names{"identical", "close",   "changed",     "reshaped",
                                                              "added",     "removed", "not_compared"};

enum class Cause {
  cast,
  transposed,
  rotary_order,
  offset,
  scaled,
  renamed,
  swapped,
  permuted,
  not_merged,
  merged_twice,
  other_scale,
  no_magnitudes,
  update_transposed,
  other_adapter,
  other_base,
  rounded
};
inline constexpr auto cause_names = std::to_array<std::string_view>(
    {"cast", "transposed", "rotary-order", "offset", "scaled", "renamed", "swapped", "permuted", "not-merged",
     "merged-twice", "other-scale", "no-magnitudes", "update-transposed", "other-adapter", "other-base", "rounded"});
// It and those after it say why a merge is wrong, and cannot be allowed.
inline constexpr Cause first_merge_cause = Cause::not_merged;

inline std::string_view name_of(Status status) { return status_names.at(static_cast<std::size_t>(status)); }
inline std::string_view name_of(Cause cause) { return cause_names.at(static_cast<std::size_t>(cause)); }

// It holds for every element.
struct Explanation {
  Cause cause;
  Shape axes = {};  // other = base.transpose(axes)
  pair_stats::Rotary rotary = {};
  double constant = 0;      // other = base + constant, or base * constant; or the scale of a merge
  bool is_exact = true;     // or only within the tolerance
  bool overflows = false;   // a cast took a finite value to infinity
  std::string text = {};    // where it needs no numbers of its own
  std::string source = {};  // the base's tensor whose values the other holds
};

// A tensor of one side, as it is compared.
struct Operand {
  std::uint64_t index = unknown;
  std::string name;
  std::string stored_name;  // of the tensor that a transform made it from
  std::string dtype_name;
  lens_dtype dtype = 0;
  Shape shape;
  std::uint64_t tie = unknown;  // the same for tensors that are tied to each other
  bool is_lost = false;
  std::uint64_t nan_count = 0;
  std::shared_ptr<const pair_stats::Result> alone = {};  // against itself, if it has no counterpart

  // `tensor` is `stored`, or a view of it.
  static Operand of(const Member& tensor, const Member& stored, const std::string& name);
};

// What an adapter adds to a tensor.
struct Added {
  double scale;
  double change_squares;
  bool is_empty;           // as before the first step of training
  double kept_change = 0;  // the product of the exact change and the stored one
};

struct Entry {
  std::optional<Operand> base = {};
  std::optional<Operand> other = {};
  std::string bucket;
  std::string component;
  std::uint64_t layer = unknown;
  bool may_be_infinite = false;  // as a mask may
  bool may_be_nan = false;
  Tolerance tolerance = {};
  Status status = Status::not_compared;
  std::string obstacle = {};  // why it is not comparable, such as that an exporter folded it
  std::optional<pair_stats::Result> result = {};
  std::optional<Explanation> explanation = {};
  std::optional<Added> update = {};  // with it, `result` is of the base plus the update
  bool is_replaced = false;          // `base` is a tensor of the adapter

  [[nodiscard]] Status status_by_headers() const;
  void forget_values();
  // Compared with the base as it is stored.
  [[nodiscard]] bool is_plain() const { return !update && !is_replaced; }

  [[nodiscard]] const std::string& name() const { return base ? base->name : other->name; }
  [[nodiscard]] bool has_cause(Cause cause) const { return explanation && explanation->cause == cause; }
  [[nodiscard]] bool is_unexplained(Status as) const { return status == as && !explanation; }
  [[nodiscard]] bool has_both() const { return base && other && !base->is_lost && !other->is_lost; }
  [[nodiscard]] bool changes_dtype() const { return has_both() && base->dtype_name != other->dtype_name; }
  // Second moments that underflow are lost, whereas a weight of 1e-9 is as good as zero.
  [[nodiscard]] bool tolerates(const pair_stats::Result& found) const {
    return tolerance.accepts(found, bucket != bucket::optimizer);
  }
  [[nodiscard]] bool differs() const {
    return status != Status::identical && status != Status::close && status != Status::not_compared;
  }
};

inline auto unexplained(Status status) {
  return [status](const Entry& entry) { return entry.is_unexplained(status); };
}

using Group = std::vector<const Entry*>;

// Its texts are safe to print.
struct SettingChange {
  std::string key;
  std::string base;
  std::string other;
  std::uint16_t fingerprint;  // of both values
};

// Is undecided in a config that only one side has.
inline constexpr const char* all_keys = "**";

struct ConfigDifference {
  std::string file;  // the other's
  std::string name;  // such as "unet.config"
  std::vector<SettingChange> changes = {};
  std::vector<std::string> undecided = {};  // keys that one side leaves to a default which is not known
};

struct Merge {
  std::string adapter_name;
  std::vector<std::string> unloaded = {};  // of the base, which the merged class does not have
};

struct Outcome {
  std::optional<Merge> merge;
  std::string base_name;
  std::string other_name;
  std::vector<Entry> entries;
  std::vector<ConfigDifference> configs;
  Tolerance tolerance;
  bool has_own_tolerances = false;  // for some globs
  std::set<Cause> allowed;
  bool is_headers_only = false;
  std::size_t reread_count = 0;  // of pairs, to verify explanations

  [[nodiscard]] bool allows(const Entry& entry) const {
    return entry.explanation && allowed.contains(entry.explanation->cause);
  }

  template <class Predicate>
  [[nodiscard]] Group where(Predicate is_wanted) const {
    Group group;
    for (const Entry& entry : entries) {
      if (is_wanted(entry)) group.push_back(&entry);
    }
    return group;
  }
};

// Over a group of entries.
struct Total {
  std::array<std::size_t, status_names.size()> counts{};
  std::size_t tensor_count = 0;
  std::uint64_t mismatch_count = 0;
  pair_stats::Sums sums;
  std::optional<double> max_abs_diff;

  void add(const Entry& entry);
  [[nodiscard]] std::size_t count(Status status) const { return counts.at(static_cast<std::size_t>(status)); }
};

Total total_of(const std::vector<Entry>& entries);

// The share of the adapter's change that rounding left in the tensors that match. Undefined if there is none to keep.
std::optional<double> kept_share(const Group& group);

// Undefined if no pair of elements is finite.
std::optional<double> max_abs_diff(const pair_stats::Result& result);

// Whether the worst mismatch is an infinity on one side only.
bool has_lone_infinity(const pair_stats::Result& result);

// Such as `other = base * 8, and cast from F32 to BF16`. The entry has an explanation.
std::string describe_explanation(const Entry& entry);

}  // namespace lens::diff
