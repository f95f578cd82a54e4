// Finds the saves of a training run, and puts them in the order of training. It opens none of them.
#pragma once

#include <lens/sdk/session.hpp>
#include <string>
#include <vector>

namespace lens::drift {

struct Save {
  std::string address;   // may hold a secret
  std::string name;      // the part of the address that tells it from the others; safe to print
  bool is_last = false;  // such as last.ckpt, which may repeat another save. These come at the end
};

struct Saves {
  std::vector<Save> in_order;
  std::vector<std::string> left_out;  // names, safe to print
};

// In the folder itself or in its `checkpoints/`. Throws LENS_UNSUPPORTED if it cannot be listed.
Saves find_saves(const Session& session, const std::string& folder);

// Those with a step number are sorted by it. The others keep their places.
Saves order_saves(const std::vector<std::string>& addresses, FileTypes types);

}  // namespace lens::drift
