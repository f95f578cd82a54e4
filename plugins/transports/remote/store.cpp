#include "store.hpp"

#include <fmt/core.h>

namespace lens::remote {

Error Object::refusal(const std::string& name, const Response& answer) const {
  if (answer.status == 404 || answer.status == 410) return not_found(name + ": no such file. Check the address.");
  if (answer.status == 401 || answer.status == 403 || answer.status == 407) {
    return denied(
        fmt::format("{}: the {} refuses access (status {}). Check the credentials, or whether a signed address has "
                    "expired.",
                    name, answer.status == 407 ? "proxy" : "server", answer.status));
  }
  return unavailable(
      fmt::format("cannot read {}: the server answers with status {}. Check the address.", name, answer.status));
}

std::optional<std::uint32_t> Store::folder_kind(std::string_view address) {
  try {
    return list(address).empty() ? std::nullopt : std::optional<std::uint32_t>(LENS_ENTRY_FOLDER);
  } catch (const Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    return LENS_ENTRY_MAYBE_FOLDER;
  }
}

std::string Store::join(std::string_view base, bool base_is_folder, std::string_view path) {
  std::string folder(base_is_folder ? base : base.substr(0, base.rfind('/')));
  if (!folder.ends_with('/')) folder += '/';
  return folder.append(path);
}

}  // namespace lens::remote
