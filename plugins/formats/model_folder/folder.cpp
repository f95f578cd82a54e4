#include "folder.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace model_folder {

std::string listed(const Names& names) {
  constexpr std::size_t max_shown = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), max_shown); ++i) text += (i == 0 ? "" : ", ") + names[i];
  return names.size() > max_shown ? fmt::format("{} and {} more", text, names.size() - max_shown) : text;
}

bool stays_inside(std::string_view path) {
  std::string framed = fmt::format("/{}/", path);
  std::ranges::replace(framed, '\\', '/');
  const bool is_absolute = framed.starts_with("//") || framed.find(":/") != std::string::npos;
  const bool names_a_folder = framed.ends_with("//") || framed.ends_with("/./");
  return !is_absolute && !names_a_folder && framed.find("/../") == std::string::npos &&
         framed.find('\0') == std::string::npos;
}

std::optional<std::vector<lens::Entry>> try_list(const lens::Target& target, std::string_view path) {
  if (!target.is_folder()) return std::nullopt;
  try {
    return target.list(path);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DENIED && error.status() != LENS_NOT_FOUND) throw;
    return std::nullopt;
  }
}

Folder::Folder(const lens::Target& target, lens::Catalog& catalog, const std::string& path)
    : target_(target), catalog_(&catalog), prefix_(path.empty() ? path : path + '/') {
  const auto entries = try_list(target, path);
  is_listed_ = entries.has_value();
  if (!entries) return;
  for (const lens::Entry& entry : *entries) {
    // Hidden entries are other programs' records, such as the "._model.safetensors" that macOS leaves.
    if (!entry.name.starts_with('.')) (entry.is_folder ? subfolders_ : files_).push_back(entry.name);
  }
}

std::vector<lens::Part> Folder::open_parts(const Names& names) const {
  Names paths;
  for (const std::string& name : names) paths.push_back(path_of(name));
  return catalog_->open_parts(paths);
}

bool Folder::has(const std::string& name) const { return std::ranges::find(files_, name) != files_.end(); }

void Folder::look_for(const Names& names) {
  if (is_listed_) return;
  struct Answer {
    bool exists = false;
    std::string denial;
  };
  std::vector<Answer> answers(names.size());
  catalog_->for_each(names.size(), [&](std::size_t i) {
    try {
      answers[i].exists = open(names[i]).has_value();
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DENIED) throw;
      answers[i].denial = error.what();
    }
  });
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (answers[i].exists && !has(names[i])) files_.push_back(names[i]);
    if (denial_.empty()) denial_ = answers[i].denial;
  }
}

void Folder::throw_if_denied() const {
  if (!denial_.empty()) throw lens::denied(denial_);
}

Names Folder::files_one_level_down() const {
  constexpr std::size_t max_subfolders = 32;
  std::vector<std::vector<lens::Entry>> listings(std::min(subfolders_.size(), max_subfolders));
  catalog_->for_each(listings.size(), [&](std::size_t i) {
    try {
      if (auto entries = try_list(target_, path_of(subfolders_[i]))) listings[i] = std::move(*entries);
    } catch (const lens::Error& error) {
      // A closed folder, such as lost+found, must not stop the check of the model beside it.
      if (error.status() != LENS_UNAVAILABLE) throw;
    }
  });
  Names paths;
  for (std::size_t i = 0; i < listings.size(); ++i) {
    for (const lens::Entry& entry : listings[i]) {
      if (!entry.is_folder && !entry.name.starts_with('.')) paths.push_back(subfolders_[i] + '/' + entry.name);
    }
  }
  return paths;
}

}  // namespace model_folder
