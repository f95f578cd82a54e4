// What the headers say about each selected weight.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/alignment/views.hpp"

namespace lens::tree {

using alignment::Shape;

struct Part {
  std::string name;  // within the module of its weight
  std::string dtype;
  Shape shape;
  std::uint64_t bytes = 0;
};

struct Weight {
  std::string name;
  std::string dtype = {};
  Shape shape = {};
  std::uint64_t bytes = 0;       // with its parts; 0 if it is tied
  std::uint64_t parameters = 0;  // 0 if it is tied, or optimizer state
  std::string scheme = {};
  std::string note = {};
  std::string tied_to = {};
  std::vector<Part> parts = {};
  bool is_lost = false;
  bool is_undecodable = false;

  [[nodiscard]] const std::string& type() const { return scheme.empty() ? dtype : scheme; }
};

struct Total {
  std::string type;  // a scheme, or a dtype
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  std::uint64_t parameters = 0;
  std::uint64_t parameter_bytes = 0;

  void add(const Weight& weight);
  [[nodiscard]] std::optional<double> bits_per_parameter() const;
};

// Throws LENS_UNSUPPORTED if the checkpoint has tensors and none is selected.
std::vector<Weight> selected_weights(const Input& input);

Total total_of(const std::vector<Weight>& weights);

// The largest first.
std::vector<Total> totals_by_type(const std::vector<Weight>& weights);

}  // namespace lens::tree
