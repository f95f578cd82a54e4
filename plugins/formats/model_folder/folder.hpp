// A folder as the inventory sees it: with the files that were found by asking for them, and a catalog to enter them in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/format.hpp>
#include <lens/text.hpp>

namespace model_folder {

using Names = std::vector<std::string>;

// "a, b, c and 4 more"
std::string listed(const Names& names);

// After the last dot, or the whole name if it has none.
std::string_view last_part(std::string_view file);

// Whether the text of a path keeps it inside its folder. Links are not resolved: a Hub snapshot consists of them.
bool stays_inside(std::string_view path);

class Folder : public lens::Folder {
 public:
  // The folder around a target that is a file is not listed.
  Folder(const lens::Target& target, lens::Catalog& catalog, const std::string& path = {});

  [[nodiscard]] Folder below(const std::string& path) const { return {target_, *catalog_, path_of(path)}; }
  [[nodiscard]] lens::Catalog& catalog() const { return *catalog_; }
  [[nodiscard]] std::vector<lens::Part> open_parts(const Names& names) const;
  // Nothing unless another format, such as DCP, reads the folder itself.
  [[nodiscard]] std::optional<lens::Part> open_as_part() const;

  // Other programs' records, such as the "._model.safetensors" that macOS leaves. They are not in `files` or `folders`.
  [[nodiscard]] const Names& hidden() const { return hidden_; }

  // Asks for files that may well be absent, side by side, and adds them to `files`. Free where the folder is listed.
  void look_for(const Names& names);
  // A store that hides its listing denies absent files too, so there a denial counts only if nothing could be read.
  void throw_if_denied() const;
  // Lists these subfolders side by side, so that `below` need not wait for each.
  void list_ahead(const Names& subfolders) const;

  // `kind` is LENS_FILE_...
  void enter(const std::string& name, std::uint32_t kind, std::string_view reason = {}) const;
  [[nodiscard]] bool is_entered(const std::string& name) const { return catalog_->is_in_inventory(path_of(name)); }
  // The files that are not in the inventory yet.
  [[nodiscard]] Names files_left() const;

 private:
  lens::Catalog* catalog_;
  Names hidden_;
  Names asked_;
  std::string denial_;
  bool admits_absence_ = false;
};

}  // namespace model_folder
