// What became of one tensor.
#pragma once

#include <array>
#include <lens/vocabulary/tags.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lib/alignment/views.hpp"
#include "lib/pair_stats/pair_stats.hpp"

namespace lens::quant {

using alignment::Shape;

enum class Status { quantized, kept, downcast, upcast, removed, added };
inline constexpr std::array<std::string_view, 6> status_names{"quantized", "kept",    "downcast",
                                                              "upcast",    "removed", "added"};

constexpr std::string_view name_of(Status status) { return status_names.at(static_cast<std::size_t>(status)); }

// How the values of the quantized checkpoint lie over the base's.
enum class Fit { same, transposed, padded, reshaped, none };
inline constexpr std::array<std::string_view, 5> fit_names{"", "transposed", "padded", "reshaped", "mismatched"};

constexpr std::string_view name_of(Fit fit) { return fit_names.at(static_cast<std::size_t>(fit)); }

// A tensor of one checkpoint.
struct Operand {
  std::uint64_t index = unknown;
  std::string name;
  std::string dtype_name;
  lens_dtype dtype = 0;
  Shape shape;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;  // 0 if it is tied to one that is counted
  std::string scheme;
  std::string note;
  bool is_tied = false;
  bool is_lost = false;
  bool is_undecodable = false;
  // Of a quantized weight.
  double stored_bits = 0;        // for each value, with its share of the scales
  std::uint64_t group_size = 0;  // how many values share a scale
  bool is_rotated = false;       // as its scheme declares
  bool is_rescaled = false;      // likewise
  bool scales_input = false;     // its factors stay with it, and go into no neighbour

  [[nodiscard]] const std::string& type() const { return scheme.empty() ? dtype_name : scheme; }
};

// With its last two axes swapped. It has two or more.
inline View transposed(const Operand& tensor) {
  return alignment::permuted(alignment::whole(tensor.index, tensor.shape),
                             alignment::last_two_swapped(tensor.shape.size()));
}

struct Entry {
  std::optional<Operand> base;
  std::optional<Operand> other;
  Status status = Status::kept;
  Fit fit = Fit::same;
  std::string bucket;
  std::string component;
  std::string role;
  std::uint64_t layer = unknown;
  bool may_be_infinite = false;
  bool may_be_nan = false;
  std::string tied_to;                       // for a removed head: the embedding that takes its place
  std::optional<pair_stats::Result> result;  // of an added tensor: against itself

  [[nodiscard]] const std::string& name() const { return base ? base->name : other->name; }
  [[nodiscard]] bool is_paired() const { return base && other; }
  [[nodiscard]] bool is_measured() const { return is_paired() && result; }
  [[nodiscard]] bool is_parameter() const { return bucket != bucket::optimizer && bucket != bucket::buffer; }
  [[nodiscard]] std::optional<double> sqnr_db() const { return is_measured() ? result->sums.sqnr_db() : std::nullopt; }

  // Not quantized, and changed by more than its dtype explains.
  [[nodiscard]] bool is_altered() const {
    if (!is_measured() || status == Status::quantized) return false;
    return result->changed_count > 0 && result->mismatch_count > 0 && !result->is_cast;
  }

  // Codes without a scheme, which would be misread as the values themselves.
  [[nodiscard]] bool has_unknown_scheme() const { return status == Status::quantized && other->scheme.empty(); }
};

// Whether factors were moved between neighbouring tensors, as AWQ and SmoothQuant do, or columns were mixed.
enum class Rescaling { none, inferred, declared, rotated };

struct Outcome {
  std::string base_name;
  std::string other_name;
  bool is_headers_only = false;
  std::vector<Entry> entries;
  Rescaling rescaling = Rescaling::none;
  std::array<std::vector<std::string>, status_names.size()> patterns;
};

}  // namespace lens::quant
