// The `transforms` and `rename` of a command's section, which show two checkpoints in one layout.
#pragma once

#include <set>

#include "transform.hpp"

namespace lens::alignment {

class Mapping {
 public:
  // Adds to what was read before.
  void read(const ConfigNode& section);

  [[nodiscard]] bool is_empty() const { return transforms_.empty() && renames_.empty(); }

  // As `match`, and selects exactly the tensors of these matches. Indexes may be those of views.
  // With a session, an export is paired as by `match_export`, and a match may have an obstacle.
  std::vector<Match> align(MappedSide& base, MappedSide& other, const Session* session = nullptr) const;

 private:
  struct Rename {
    ConfigNode node;
    Scope scope;
    Pattern from;
    std::string to;
  };

  // Adds the rules that changed a name to `used`.
  static std::string renamed(const std::string& key, const std::vector<const Rename*>& rules,
                             std::set<const Rename*>& used);

  std::vector<Transform> transforms_;
  std::vector<Rename> renames_;
};

// The tensor whose bucket, role and layer stand for a match.
Member classified(const MappedSide& base, const MappedSide& other, const Match& match);

}  // namespace lens::alignment
