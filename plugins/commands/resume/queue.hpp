// Hands out the saves of a run, the newest first.
#pragma once

#include <optional>

#include "lib/saves/saves.hpp"
#include "lib/trainers/trainers.hpp"

namespace lens::resume {

// A file beside the saves that names the newest finished one, as DeepSpeed's `latest` does.
struct Pointer {
  std::string file;
  std::string names = {};  // empty if it names none
};

struct Candidate {
  Save save;
  std::vector<std::string> older = {};  // the addresses of the two folders that were saved before it, the newer first
  std::string optimizer = {};           // that of a file such as optimizer_500.pt, beside model_500.pt
  std::optional<std::string> discriminator = {};  // that of D_500.pth, beside G_500.pth. Empty if it is gone
  std::optional<Pointer> pointer = {};
  bool is_past_pointer = false;
};

class Queue {
 public:
  Queue(const Session& session, const std::string& run, const trainers::Table& table);

  std::optional<Candidate> next();

 private:
  // Saves whose names give their order, the oldest first.
  struct Line {
    std::vector<Candidate> saves;
    std::optional<double> urgency = {};  // of the newest, once it has been asked for
  };

  void add_folder(const SaveFolder& folder, const trainers::Table& table);
  void add_family(const Family& family, const SaveFolder& folder, const std::optional<Pointer>& pointer);
  void refuse_unknown_saves(const std::vector<Entry>& entries) const;
  void refuse_saves_below(const std::vector<Entry>& entries, const std::string& run) const;
  [[nodiscard]] double urgency_of(const Candidate& candidate) const;

  const Session& session_;
  std::vector<Line> lines_;
};

}  // namespace lens::resume
