// Sorts the tensors into classes, from the headers alone.
#pragma once

#include <lens/sdk/session.hpp>

#include "entry.hpp"
#include "lib/alignment/mapping.hpp"

namespace lens::quant {

std::vector<Entry> sort_tensors(const alignment::MappedSide& base, const alignment::MappedSide& other,
                                const std::vector<alignment::Match>& matches);

Status status_of(const Operand& base, const Operand& other);
Fit fit_of(const Operand& base, const Operand& other);

}  // namespace lens::quant
