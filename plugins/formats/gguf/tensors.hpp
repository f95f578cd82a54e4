#pragma once

#include <unordered_set>

#include "header.hpp"

namespace lens::gguf {

// Adds the files of one model to a catalog.
class Model {
 public:
  explicit Model(Catalog& catalog) : catalog_(catalog) {}

  // Its metadata, its tensors, and findings for what is wrong with them.
  void add(const Source& source, const Header& header);

 private:
  Catalog& catalog_;
  std::unordered_set<std::string> names_;
};

}  // namespace lens::gguf
