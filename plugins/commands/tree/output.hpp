#pragma once

#include <lens/sdk/render.hpp>

#include "hierarchy.hpp"

namespace lens::tree {

struct Contents {
  std::string format;
  Facts metadata;
  std::vector<Weight> weights;
  Node root;  // named after the checkpoint
};

struct Detail {
  bool fits_screen = true;  // small branches stay closed where the lines would not fit
  bool is_verbose = false;  // all metadata, and a line for each part
};

void write_text(const Contents& contents, const Detail& detail, Screen& screen);
void write_json(const Contents& contents, Json& json);
void write_table(const Contents& contents, Json& rows);

}  // namespace lens::tree
