#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "../vocabulary/rules.hpp"
#include "error.hpp"

namespace lens {

// See `lens_finding`.
struct Finding {
  std::string rule;
  std::string message;
  std::string advice = {};
  std::vector<std::string> tensors = {};
  std::string file = {};
  std::uint64_t offset_bytes = unknown;
  std::uint64_t length_bytes = unknown;
  std::uint64_t element = unknown;
  std::string key = {};
  double size = 0;
  std::vector<lens_region> regions = {};
};

namespace detail {

inline std::vector<lens_str> to_c(const std::vector<std::string>& texts) {
  std::vector<lens_str> views;
  views.reserve(texts.size());
  for (const std::string& text : texts) views.push_back(lens::to_c(text));
  return views;
}

template <class Use>
void with_c(const Finding& finding, Use use) {
  const std::vector<lens_str> tensors = to_c(finding.tensors);
  const lens_finding plain{
      sizeof(lens_finding),   lens::to_c(finding.rule), lens::to_c(finding.message), lens::to_c(finding.advice),
      tensors.data(),         tensors.size(),           lens::to_c(finding.file),    finding.offset_bytes,
      finding.length_bytes,   finding.element,          lens::to_c(finding.key),     finding.size,
      finding.regions.data(), finding.regions.size()};
  use(&plain);
}

}  // namespace detail
}  // namespace lens
