// One folder of the target, on a store that may not be able to list it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lens/sdk/format.hpp>

namespace model_folder {

using Names = std::vector<std::string>;

// "a, b, c and 4 more"
std::string listed(const Names& names);

// After the last dot, or the whole name if it has none.
std::string_view last_part(std::string_view file);

std::string lowered(std::string_view name);

// Whether the text of a path keeps it inside its folder. Links are not resolved: a Hub snapshot consists of them.
bool stays_inside(std::string_view path);

class Folder {
 public:
  // `path` is empty for the target itself, or for the folder that holds a target that is a file.
  Folder(const lens::Target& target, lens::Catalog& catalog, const std::string& path = {});

  [[nodiscard]] Folder below(const std::string& path) const { return {target_, *catalog_, path_of(path)}; }
  [[nodiscard]] lens::Catalog& catalog() const { return *catalog_; }
  [[nodiscard]] std::string path_of(const std::string& name) const { return prefix_ + name; }
  [[nodiscard]] std::string name_of(const std::string& name) const { return target_.name_of(path_of(name)); }
  [[nodiscard]] std::string name() const { return prefix_.empty() ? target_.name() : target_.name_of(path()); }
  [[nodiscard]] std::optional<lens::Source> open(const std::string& name) const { return target_.open(path_of(name)); }
  [[nodiscard]] std::vector<lens::Part> open_parts(const Names& names) const;
  // Nothing unless another format, such as DCP, reads the folder itself.
  [[nodiscard]] std::optional<lens::Part> open_as_part() const;

  // Where the store cannot list, `files` holds what `look_for` has found, and `subfolders` nothing.
  [[nodiscard]] bool is_listed() const { return is_listed_; }
  [[nodiscard]] const Names& files() const { return files_; }
  [[nodiscard]] const Names& subfolders() const { return subfolders_; }
  [[nodiscard]] const Names& hidden() const { return hidden_; }
  [[nodiscard]] bool has(const std::string& name) const;

  // Asks for files that may well be absent, side by side. Free where the folder is listed.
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
  [[nodiscard]] std::string path() const { return prefix_.substr(0, prefix_.size() - 1); }

  lens::Target target_;
  lens::Catalog* catalog_;
  std::string prefix_;
  bool is_listed_ = false;
  Names files_;
  Names subfolders_;
  Names hidden_;  // other programs' records, such as the "._model.safetensors" that macOS leaves
  Names asked_;
  std::string denial_;
  bool admits_absence_ = false;
};

// As `Target::list`, and also nothing where listing is denied or the folder is absent.
std::optional<std::vector<lens::Entry>> try_list(const lens::Target& target, std::string_view path = {});

}  // namespace model_folder
