// One save: an item by itself, or a step with its items.
#pragma once

#include <lens/sdk/format.hpp>

#include "formats/orbax/names.hpp"

namespace orbax {

// Any folder that no common format claims is searched, so not all of a large one.
inline constexpr std::size_t max_searched = 16;

// Without the mark of an unfinished save.
std::string final_name(const std::string& name);

// A closed folder, such as lost+found, must not stop the search beside it.
template <class Test>
bool passes_below(const Folder& folder, const std::string& name, Test test) {
  try {
    return test(folder.below(name));
  } catch (const lens::Error& error) {
    if (error.status() != LENS_UNAVAILABLE || folder.name().find("://") != std::string::npos) throw;
    return false;
  }
}

bool is_save(const Folder& folder);
bool is_unfinished(const Folder& step);

void refuse_several(const Folder& folder, const std::vector<std::string>& saves);

void add_save(const Folder& folder, lens::Catalog& catalog);

}  // namespace orbax
