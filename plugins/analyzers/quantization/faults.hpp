// What is wrong with the weights of one model. Faults with the same key have one cause, and become one finding.
#pragma once

#include <map>
#include <unordered_set>

#include "weights.hpp"

namespace lens::quantization {

// The keys of findings.
namespace cause {
inline constexpr std::string_view missing_part = "quantization-parts";
inline constexpr std::string_view odd_part = "quantization-shapes";
inline constexpr std::string_view undeclared = "quantization_config";
inline constexpr std::string_view method = "quant_method";
inline constexpr std::string_view bits = "bits";
inline constexpr std::string_view block = "group_size";
inline constexpr std::string_view not_quantized = "not-quantized";
inline constexpr std::string_view not_skipped = "not-skipped";
}  // namespace cause

struct Fault {
  std::string_view key;
  std::string message;
};

struct Faults {
  struct Cause {
    std::string message;  // about the first weight
    std::vector<const Weight*> weights;
  };

  // A weight has at most one fault.
  void add(const Weight& weight, Fault fault) {
    if (!blamed.insert(&weight).second || !weight.is_selected()) return;
    Cause& cause = causes[fault.key];
    if (cause.weights.empty()) cause.message = std::move(fault.message);
    cause.weights.push_back(&weight);
  }

  std::map<std::string_view, Cause> causes;
  std::unordered_set<const Weight*> blamed;
};

}  // namespace lens::quantization
