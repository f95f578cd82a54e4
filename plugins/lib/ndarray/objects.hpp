// The arrays inside pickled objects.
#pragma once

#include <optional>
#include <string_view>

#include "lib/ndarray/arrays.hpp"
#include "lib/pickle/document.hpp"
#include "lib/torch/walk.hpp"

namespace ndarray {

// One pickle, as far as it can be read.
class Objects {
 public:
  explicit Objects(bool is_compressed) : document_(pickle::limits_for(is_compressed)) {}

  // Damage and limits do not throw, but are kept as `failure`.
  void load(pickle::Input& input, const pickle::Document::BuildHook& after_build = nullptr);

  // Adds `unsafe-pickle` if there is cause, and returns whether there was. `source` has the bytes that were loaded.
  bool check_imports(const lens::Source& source, lens::Catalog& catalog) const;

  // Adds every array, torch tensor and other payload. Those that a failure cut off are lost, and the caller's finding
  // says why. `whole` is all of that source.
  void add_to(Arrays& arrays, const lens::Storage& whole, std::string_view prefix);

  // After `add_to`, for a pickle that is a whole file. See `pth::judge_save`.
  void judge_save(const lens::Source& source, lens::Catalog& catalog) const;

  [[nodiscard]] const std::optional<lens::Error>& failure() const { return failure_; }
  [[nodiscard]] bool ends_early() const { return ends_early_; }
  [[nodiscard]] const pickle::Node& root() const { return root_ != nullptr ? *root_ : pickle::Node::none(); }
  [[nodiscard]] pickle::Document& document() { return document_; }
  [[nodiscard]] PickledDtypes& dtypes() { return dtypes_; }

 private:
  pickle::Document document_;
  PickledDtypes dtypes_;
  const pickle::Node* root_ = nullptr;
  std::vector<torch::Leaf> held_;  // all that may be weights
  std::optional<lens::Error> failure_;
  bool ends_early_ = false;
};

}  // namespace ndarray
