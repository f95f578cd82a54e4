#include "model/inventory.hpp"

namespace lens::core {

std::string_view name_of(FileKind kind) {
  return kind == FileKind::part ? "part" : kind == FileKind::alternative ? "alternative" : "unrelated";
}

void Inventory::adopt(Inventory& other, const std::string& folder) {
  for (auto& [path, entry] : other.entries_)
    add(folder.empty() ? path : fmt::format("{}/{}", folder, path), std::move(entry));
  other.entries_.clear();
}

bool Inventory::has(std::string_view path) const {
  while (!entries_.contains(path)) {
    const std::size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) return false;
    path = path.substr(0, slash);
  }
  return true;
}

std::size_t Inventory::count(FileKind kind) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(entries_, [&](const auto& entry) { return entry.second.kind == kind; }));
}

}  // namespace lens::core
