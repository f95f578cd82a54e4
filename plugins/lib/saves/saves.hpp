// Finds the saves of a training run, and puts them in the order of training.
#pragma once

#include <lens/sdk/session.hpp>
#include <string>
#include <vector>

namespace lens {

struct Save {
  std::string address;   // may hold a secret
  std::string name;      // the part of the address that tells it from the others; safe to print
  bool is_last = false;  // such as last.ckpt, which may repeat another save. These come at the end
  bool is_folder = false;
};

// Entries whose names differ only from their first number on.
struct Family {
  std::vector<Save> saves;  // the oldest first
  bool says_so;             // the names have a word such as "checkpoint" or "step"
  std::string companion;    // a word such as "optimizer" or "eval", which says that they only go with the saves
  bool is_ordered;          // not if the numbers are losses, or count in different units
};

struct SaveFolder {
  std::string path;  // from the run's folder, with its slash
  std::vector<Entry> entries;
  std::vector<Family> families = {};
  std::vector<Save> lasts = {};
};

// The folder itself, and then its `checkpoints/` or `checkpoint/`. Throws LENS_UNSUPPORTED if it cannot be listed.
std::vector<SaveFolder> list_run(const Session& session, const std::string& address, bool is_anew = false);

// Whether they are what training would go on from, and not its logs or the files that go with its saves.
bool holds_saves(const Family& family);
// By its name alone, as "best.ckpt" or "final/" is.
bool is_lone_save(const Entry& entry, FileTypes types);

struct Saves {
  std::vector<Save> in_order;
  std::vector<std::string> left_out;  // names, safe to print
};

// The one family that is most like a run, and the last saves. It opens them only if their names give no order.
Saves find_saves(const Session& session, const std::string& address);

// Those with a step number are sorted by it. The others keep their places.
Saves order_saves(const std::vector<std::string>& addresses, FileTypes types);

}  // namespace lens
