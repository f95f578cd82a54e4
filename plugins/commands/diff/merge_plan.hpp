// What an adapter does to each tensor of a comparison, as far as names, shapes and its config tell.
#pragma once

#include "entry.hpp"
#include "lib/alignment/inputs.hpp"
#include "replay.hpp"
#include "settings.hpp"

namespace lens::diff {

// One product that is added to a tensor. Indexes are the adapter's.
struct Term {
  std::uint64_t down = unknown;   // A, or a bias
  std::uint64_t up = unknown;     // B; unknown for a bias
  std::uint64_t alpha = unknown;  // kohya's, by which `scale` is still to be multiplied
  std::uint64_t rank = 1;
  double scale = 1;
  bool is_transposed = false;  // the tensor is [in, out]
  // A pair for fused experts has `rank` ranks for each. The tensor holds all of them, or some rows of one.
  std::uint64_t expert_count = 1;
  bool is_stack = false;
  std::uint64_t expert = 0;
  std::uint64_t first_row = 0;
};

// A tensor has several terms if it is tied to another one that has a pair.
struct Recipe {
  std::vector<Term> terms = {};
  std::uint64_t magnitudes = unknown;
  std::uint64_t token_rows = unknown;
  std::vector<std::uint64_t> tokens = {};
  std::map<std::uint64_t, std::uint64_t> sizes = {};  // in elements, of each of these tensors
};

struct MergePlan {
  std::map<std::size_t, Recipe> recipes;       // by the entry's position
  std::map<std::size_t, std::string> misfits;  // why a pair cannot be for that entry
  std::map<std::size_t, Operand> replaced;     // the base's own tensor, where the entry now has the adapter's
};

// Gives entries the adapter's saved tensors as their base. Throws LENS_UNSUPPORTED for an adapter of which it cannot
// say what the merge is.
MergePlan plan_merge(const alignment::Inputs& inputs, const Input& adapter, const Settings& settings, Outcome& outcome);

}  // namespace lens::diff
