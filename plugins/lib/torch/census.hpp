// Tells a save that holds only training state by its names, for formats whose saves are folders.
#pragma once

#include <string>
#include <string_view>

#include <lens/sdk/format.hpp>

namespace torch {

class Census {
 public:
  void add(std::string_view name);

  // Marks such a save as a side part, so that its folder needs a model. One that is named for its state needs none.
  void judge(const std::string& folder, lens::Catalog& catalog) const;

 private:
  bool has_state_ = false;
  bool may_have_model_ = false;
};

}  // namespace torch
