#include "lib/trainers/trainers.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace lens::trainers {
namespace {

Places places_under(const ConfigNode& row, std::string_view key) {
  Places places;
  for (const ConfigNode& item : row.items_under(key)) {
    const std::string text = item.text();
    const std::size_t colon = text.find(':');
    places.push_back({text.substr(0, colon), colon == text.npos ? "" : text.substr(colon + 1)});
    if (places.back().file.empty() || text.ends_with(':') || text.starts_with('/') || text.starts_with("./"))
      throw item.error("expected a file of the save, as in optimizer.pt, or a key in one, as in \"*.pt:optimizer\".");
  }
  return places;
}

Places numbers_under(const ConfigNode& row, std::string_view key) {
  Places places = places_under(row, key);
  if (std::ranges::any_of(places, [](const Place& place) { return place.key.empty(); }))
    throw row.require(key).error("expected a file and the key in it, as in \"state.pt:step\".");
  return places;
}

std::string text_under(const ConfigNode& row, std::string_view key) {
  const auto value = row.find(key);
  return value ? value->text() : "";
}

Trainer read_row(const ConfigNode& row) {
  row.allow_keys("name folder signs state last pointer step updates skipped ranks one_node numbered checks");
  Trainer trainer{row.require("name").text(), text_under(row, "folder"), places_under(row, "signs")};
  if (trainer.signs.empty()) throw row.require("signs").error("name at least one file that only this trainer writes.");
  for (const ConfigNode& part : row.require("state").items()) {
    part.allow_keys("part if unless");
    trainer.state.push_back({places_under(part, "part"), places_under(part, "if"), places_under(part, "unless")});
    if (trainer.state.back().places.empty()) throw part.require("part").error("name at least one file.");
  }
  if (trainer.state.empty()) throw row.require("state").error("name at least the part that holds the optimizer.");
  trainer.last = places_under(row, "last");
  trainer.pointer = text_under(row, "pointer");
  trainer.step = numbers_under(row, "step");
  trainer.updates = numbers_under(row, "updates");
  trainer.skipped = numbers_under(row, "skipped");
  trainer.ranks = numbers_under(row, "ranks");
  trainer.one_node = numbers_under(row, "one_node");
  trainer.numbered = text_under(row, "numbered");
  for (const ConfigNode& check : row.items_under("checks")) {
    const std::string name = check.text();
    if (name != "scheduler" && name != "parameters") throw check.error("expected scheduler or parameters.");
    (name == "scheduler" ? trainer.checks_scheduler : trainer.checks_parameters) = true;
  }
  return trainer;
}

}  // namespace

std::string Place::text() const {
  std::string name = key.empty() ? file : "'" + key.substr(key.starts_with('*') ? 1 : 0) + "'";
  std::ranges::replace(name, '#', '0');
  return name;
}

void read_rows(const ConfigNode& rows, Table& table) {
  const std::vector<ConfigNode> items = rows.items();
  for (auto row = items.rbegin(); row != items.rend(); ++row) table.push_front(read_row(*row));
}

std::string_view literal_start(std::string_view glob) { return glob.substr(0, glob.find_first_of("*?[#\\")); }

bool matches(std::string_view glob, std::string_view text, char separator) {
  // A folder may hold very many files, and the ends of a glob rule out most of them.
  const std::string_view start = literal_start(glob);
  if (!text.starts_with(start)) return false;
  if (start == glob) return text == glob || text[glob.size()] == separator;
  if (text.find(glob.substr(glob.find_last_of("*?]#\\") + 1)) == text.npos) return false;
  std::string pattern;
  for (const char letter : glob) letter == '#' ? pattern += "+([0-9])" : pattern += letter;
  const std::string name(text);
  if (separator == '/')
    return ::fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH | FNM_PATHNAME | FNM_LEADING_DIR) == 0;
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH) == 0 ||
         ::fnmatch((pattern + separator + '*').c_str(), name.c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace lens::trainers
