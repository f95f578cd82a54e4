// The config's `trainers` section: what each trainer writes. docs/resume.md explains the columns.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include <lens/sdk/config.hpp>

namespace lens::trainers {

inline constexpr const char* section = "trainers";

// "optimizer.pt", or "*.ckpt:global_step" for a key inside a file. Both halves are globs.
struct Place {
  std::string file;
  std::string key;

  [[nodiscard]] std::string text() const;
};

// Any one of them will do.
using Places = std::vector<Place>;

struct Part {
  Places places;
  Places only_if;
  Places unless;
};

struct Trainer {
  std::string name;
  std::string folder = {};
  Places signs = {};
  std::vector<Part> state = {};  // the optimizer first
  Places last = {};
  std::string pointer = {};
  Places step = {};
  Places updates = {};
  Places skipped = {};
  Places ranks = {};
  Places one_node = {};
  std::string numbered = {};
  bool checks_scheduler = false;
  bool checks_parameters = false;
};

// In the order in which they are tried.
using Table = std::deque<Trainer>;

// Its rows come before those that were read earlier.
void read_rows(const ConfigNode& rows, Table& table);

// `*` stands for any text without a slash, and `#` for a number. A glob that matches a folder matches all in it.
// With another `separator`, `*` stands for any text.
bool matches(std::string_view glob, std::string_view text, char separator = '/');
// What every text that matches begins with.
std::string_view literal_start(std::string_view glob);

}  // namespace lens::trainers
