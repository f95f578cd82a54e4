#pragma once

#include <lens/sdk/render.hpp>

namespace lens::tables {

// The first row of a table.
inline Row titles(std::initializer_list<const char*> words) {
  Row row;
  for (const char* word : words) row.emplace_back(word, LENS_DIM);
  return row;
}

}  // namespace lens::tables
