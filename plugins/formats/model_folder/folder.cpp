#include "folder.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace model_folder {

std::string listed(const Names& names) { return lens::joined_up_to(names, 8); }

std::string_view last_part(std::string_view file) { return file.substr(file.rfind('.') + 1); }

bool stays_inside(std::string_view path) {
  std::string framed = fmt::format("/{}/", path);
  std::ranges::replace(framed, '\\', '/');
  const bool is_absolute = framed.starts_with("//") || framed.find(":/") != std::string::npos;
  const bool names_a_folder = framed.ends_with("//") || framed.ends_with("/./");
  return !is_absolute && !names_a_folder && framed.find("/../") == std::string::npos &&
         framed.find('\0') == std::string::npos;
}

Folder::Folder(const lens::Target& target, lens::Catalog& catalog, const std::string& path)
    : lens::Folder(target, path, target.is_folder() ? try_list(target, path) : std::nullopt), catalog_(&catalog) {
  const auto is_hidden = [](const std::string& name) { return name.starts_with('.'); };
  for (Names* names : {&files_, &folders_}) {
    std::ranges::copy_if(*names, std::back_inserter(hidden_), is_hidden);
    std::erase_if(*names, is_hidden);
  }
}

std::vector<lens::Part> Folder::open_parts(const Names& names) const {
  Names paths;
  for (const std::string& name : names) paths.push_back(path_of(name));
  return catalog_->open_parts(paths);
}

std::optional<lens::Part> Folder::open_as_part() const {
  if (!target_.is_folder()) return std::nullopt;
  const lens::Part part = catalog_->open_folder(path_);
  return part.exists() ? std::optional(part) : std::nullopt;
}

void Folder::look_for(const Names& names) {
  if (is_listed_) return;
  struct Answer {
    std::string name;
    bool exists = false;
    std::string denial = {};
  };
  std::vector<Answer> answers;
  for (const std::string& name : names) {
    if (std::ranges::count(asked_, name) == 0) answers.push_back({asked_.emplace_back(name)});
  }
  catalog_->for_each(answers.size(), [&](std::size_t i) {
    try {
      answers[i].exists = open(answers[i].name).has_value();
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DENIED) throw;
      answers[i].denial = error.what();
    }
  });
  for (const Answer& answer : answers) {
    if (answer.exists) files_.push_back(answer.name);
    if (denial_.empty()) denial_ = answer.denial;
    admits_absence_ |= !answer.exists && answer.denial.empty();
  }
  std::ranges::sort(files_);
  if (admits_absence_) throw_if_denied();
}

void Folder::throw_if_denied() const {
  if (!denial_.empty()) throw lens::denied(denial_);
}

void Folder::list_ahead(const Names& subfolders) const {
  catalog_->for_each(is_listed_ ? subfolders.size() : 0, [&](std::size_t i) {
    try {
      (void)try_list(target_, path_of(subfolders[i]));
    } catch (const lens::Error& error) {
      // It is met again, and reported, in its turn.
      if (error.status() != LENS_UNAVAILABLE) throw;
    }
  });
}

void Folder::enter(const std::string& name, std::uint32_t kind, std::string_view reason) const {
  catalog_->add_file(path_of(name), kind, reason);
}

Names Folder::files_left() const {
  Names left = files_;
  std::erase_if(left, [&](const std::string& file) { return is_entered(file); });
  return left;
}

}  // namespace model_folder
