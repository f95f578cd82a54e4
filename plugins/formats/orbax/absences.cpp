#include "formats/orbax/absences.hpp"

#include <algorithm>

#include <lens/sdk/tensor.hpp>
#include <lens/text.hpp>

namespace orbax {
namespace {

bool names_any(std::string_view name, std::string_view separators, std::string_view words) {
  const std::string lower = lens::lowered(name);
  for (std::size_t start = 0, end = 0; start < lower.size(); start = end + 1) {
    end = std::min(lower.find_first_of(separators, start), lower.size());
    if (lens::has_word(words, std::string_view(lower).substr(start, end - start))) return true;
  }
  return false;
}

// Could a healthy array have had zeros just there?
Absence judge_zeros(std::string_view name, const ZarrArray& array, bool is_whole) {
  const bool is_matrix = std::ranges::count_if(array.shape, [](std::uint64_t length) { return length > 1; }) > 1;
  const lens::Kind kind = lens::traits(array.type.dtype).kind;
  if (kind == lens::Kind::boolean) return Absence::fill_value;
  const bool is_float = kind == lens::Kind::floating || kind == lens::Kind::complex;
  if (!is_float && !is_matrix) return Absence::fill_value;
  const bool is_state =
      names_any(name, "./", "opt_state opt_states optimizer optimizer_state param_states mu nu trace cache");
  // Biases and moments start as zeros, and stay so where no gradient reaches. Scales may be stacked over the layers.
  if (!is_matrix || is_state || names_any(name, "./_", "bias scale mask"))
    return is_whole ? Absence::fill_value : Absence::undecided;
  if (!is_float && array.type.stored_bytes > 1) return Absence::undecided;
  const bool may_start_at_zero =
      names_any(name, "./_", "head classifier final out output lora adapter zero adaln modulation cls pos posembed");
  return is_whole && may_start_at_zero ? Absence::undecided : Absence::loss;
}

}  // namespace

Absence judge_absence(std::string_view name, const ZarrArray& array, bool is_whole) {
  // Orbax never chooses one, so whoever did meant it to stand for chunks.
  if (!is_zero(array.fill_value)) return Absence::fill_value;
  const Absence absence = judge_zeros(name, array, is_whole);
  if (array.fill_value) return absence;
  // Without a fill value, as in Orbax's zarr 2, TensorStore stores chunks of zeros too. Only its first releases did
  // not.
  return absence == Absence::fill_value ? Absence::undecided : Absence::loss;
}

}  // namespace orbax
