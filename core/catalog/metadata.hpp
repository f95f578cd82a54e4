// The numbers that a checkpoint declares, by the names that expressions use.
#pragma once

#include <set>

#include "model/checkpoint.hpp"

namespace lens::core {

// Those that need no dot in their names. Any other plain word is a metric, or a misspelt one.
const std::vector<std::string>& plain_metadata_names();

class Metadata {
 public:
  Metadata() = default;
  explicit Metadata(const Checkpoint& checkpoint);

  // That of the tensor's own part of a folder, or else of the whole. NaN if there is none.
  [[nodiscard]] double number(const std::string& name, const Tensor& tensor) const;
  // Ends a sentence which says that there is no number of this name.
  [[nodiscard]] std::string hint(const std::string& name) const;

 private:
  std::map<std::string, double> numbers_;
  std::set<std::string> documents_;  // with their prefixes
};

}  // namespace lens::core
