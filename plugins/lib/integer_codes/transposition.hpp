// Turns the transposed codes of GPTQ and AWQ into rows of words.
#pragma once

#include "layout.hpp"

namespace lens::integer {

// Where row j of eight lies in one of AWQ's words, in nibbles.
constexpr unsigned awq_nibble(unsigned row) { return row / 2 + row % 2 * 4; }

// Fills words [first_word, end_word) of some rows. `out` is the start of the first row.
// For AWQ the rows start and end at multiples of 8.
void read_transposed(const Layout& layout, const Parts& parts, Rows rows, std::size_t first_word, std::size_t end_word,
                     std::uint32_t* out);

}  // namespace lens::integer
