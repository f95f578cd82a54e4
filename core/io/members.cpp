#include "io/members.hpp"

namespace lens::core {

Source* MemberSource::beside(std::string_view file_name) const {
  const std::string address = std::string(name().substr(0, name().rfind('/') + 1)).append(file_name);
  return archive_.has_file(address) ? &archive_.open(address) : nullptr;
}

void Members::add(std::string_view path, Source* content, std::string_view reason) {
  const auto [file, is_new] = files_.try_emplace(address_of(path), File{nullptr, std::string(reason)});
  if (is_new && content != nullptr) file->second.source = std::make_unique<MemberSource>(*this, file->first, *content);
}

std::string Members::address_of(std::string_view path) const {
  return path.empty() ? name_ : fmt::format("{}/{}", name_, path);
}

Source& Members::open(std::string_view address) const {
  const auto file = files_.find(address);
  if (file == files_.end()) throw not_found(fmt::format("{}: no such file in the archive", address));
  if (!file->second.source) throw unsupported(fmt::format("{} {}", address, file->second.reason));
  return *file->second.source;
}

std::vector<Entry> Members::list(const std::string& address) const {
  const std::string start = address + '/';
  std::vector<Entry> entries;
  for (auto file = files_.lower_bound(start); file != files_.end() && file->first.starts_with(start);) {
    const std::size_t slash = file->first.find('/', start.size());
    const bool is_file = slash == std::string::npos;
    entries.push_back({file->first.substr(start.size(), slash - start.size()),
                       is_file ? std::uint32_t{LENS_ENTRY_FILE} : std::uint32_t{LENS_ENTRY_FOLDER}});
    // '0' follows '/', so this passes over all that is in the subfolder.
    file = is_file ? std::next(file) : files_.lower_bound(file->first.substr(0, slash) + '0');
  }
  if (entries.empty() && address != name_) throw not_found(address + ": no such folder in the archive");
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

}  // namespace lens::core
