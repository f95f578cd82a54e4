// The checkpoints below the targets of --recursive.
#pragma once

#include <set>

#include "engine/run.hpp"

namespace lens::core {

class Store {
 public:
  struct Candidate {
    std::string address;
    std::string name;  // safe to print
    bool is_folder = false;
    bool is_named = false;              // by the user
    bool has_loose_files = false;       // a folder whose weights can also be checked one by one
    std::optional<Error> failure = {};  // of a folder that cannot be listed
  };

  // Walks the targets. Hidden folders are left out, and one that several links lead to is walked once.
  explicit Store(Run& run);

  // A folder comes before what is in it.
  [[nodiscard]] const std::deque<Candidate>& candidates() const { return candidates_; }
  // Of the files that may hold weights.
  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

  // Tells it what an open checkpoint consists of.
  void add_parts(const Checkpoint& checkpoint);
  [[nodiscard]] bool is_covered(const Candidate& candidate) const;
  // Whether it is another form of a model that was checked, in a format that no plugin reads.
  [[nodiscard]] bool is_unread_alternative(const Candidate& candidate) const;

 private:
  void walk(const std::string& address, const Transport& transport, std::size_t depth);
  void add_candidates(const Target& folder, const Transport& transport, bool is_sealed);

  Run& run_;
  std::deque<Candidate> candidates_;
  std::deque<Candidate> linked_files_;  // these wait, so that a file goes by its own name
  std::deque<std::pair<std::string, std::size_t>> linked_folders_;
  std::set<std::string> walked_;
  std::set<std::string> parts_;  // files, and the folders below a checkpoint's own that hold some
  std::set<std::string> alternatives_;
  std::uint64_t size_bytes_ = 0;
};

}  // namespace lens::core
