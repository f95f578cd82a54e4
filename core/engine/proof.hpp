// The proof that lies with a checkpoint, which every command uses: its seals and its SHA-256s.
#pragma once

#include "engine/run.hpp"
#include "verify/seal.hpp"

namespace lens::core {

class Proof {
 public:
  Proof(Checkpoint& checkpoint, Run& run) : run_(run), seals_(find_seals(checkpoint)) {}

  [[nodiscard]] bool is_sealed() const { return !seals_.empty(); }

  // Just before the checkpoint is judged. Unless the command has read weights, none are read for this.
  void verify(Checkpoint& checkpoint, bool has_read_weights);
  // Under --seal, once it has passed. If that fails, the checkpoint gets a failure.
  void write_seal(Checkpoint& checkpoint);

 private:
  Run& run_;
  std::vector<Seal> seals_;
  std::string path_;                      // of the seal to write, if there is one
  std::optional<ManifestFile> new_seal_;  // nothing if it would bless a change
};

}  // namespace lens::core
