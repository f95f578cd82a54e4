#include "store.hpp"

#include <fmt/core.h>

namespace lens::remote {
namespace {

constexpr std::size_t max_pages = 1000;

std::string_view without_final_slash(std::string_view folder) {
  return folder.substr(0, folder.find_last_not_of('/') + 1);
}

bool is_refusal(const Error& error) {
  return error.status() == LENS_UNSUPPORTED || error.status() == LENS_DENIED || error.status() == LENS_NOT_FOUND;
}

}  // namespace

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

std::vector<Entry> Store::list(std::string_view folder) {
  const std::string key(without_final_slash(folder));
  std::unique_lock lock(listings_mutex_);
  if (!listings_.contains(key)) {
    lock.unlock();
    try {
      std::vector<Entry> entries = all_pages(folder);
      lock.lock();
      for (const Entry& entry : entries)
        listed_.insert(join(folder, true, entry.is_folder ? entry.name + '/' : entry.name));
      listings_.emplace(key, std::move(entries));
    } catch (const Error& error) {
      if (!lock) lock.lock();
      listings_.emplace(key, error);
    }
  }
  if (const auto* error = std::get_if<Error>(&listings_.at(key))) throw *error;
  return std::get<std::vector<Entry>>(listings_.at(key));
}

void Store::forget(std::string_view folder) {
  const std::string key(without_final_slash(folder));
  const std::string end = key + static_cast<char>('/' + 1);
  const std::lock_guard lock(listings_mutex_);
  listings_.erase(key);
  listings_.erase(listings_.lower_bound(key + '/'), listings_.lower_bound(end));
  listed_.erase(listed_.lower_bound(key + '/'), listed_.lower_bound(end));
}

bool Store::has_listed(std::string_view file) {
  const std::lock_guard lock(listings_mutex_);
  return listed_.contains(file);
}

// After a refusal, files with unusual names go unread, so it has to be repeated to be believed.
Page Store::first_page(std::string_view folder) {
  try {
    return page(folder, "");
  } catch (const Error& error) {
    if (!is_refusal(error)) throw;
  }
  return page(folder, "");
}

std::vector<Entry> Store::all_pages(std::string_view folder) {
  const auto partial = [&](const std::string& cause) {
    return unavailable(fmt::format("cannot list all of {}: {}", display(folder), cause));
  };
  std::map<std::pair<std::string, bool>, Entry> found;
  std::set<std::string> cursors;
  for (std::string cursor; cursors.empty() || !cursor.empty();) {
    if (!cursors.insert(cursor).second) throw partial("its pages lead in a circle. Check the endpoint.");
    if (cursors.size() > max_pages) {
      throw partial(fmt::format("it has more than {} pages of entries. Name a file or a smaller folder.", max_pages));
    }
    try {
      Page next = cursor.empty() ? first_page(folder) : page(folder, cursor);
      for (const Entry& entry : next.entries) found.try_emplace({entry.name, entry.is_folder}, entry);
      cursor = next.next;
    } catch (const Error& error) {
      const bool has_begun = !cursor.empty() || has_listed(std::string(without_final_slash(folder)) + '/');
      if (!has_begun || !is_refusal(error)) throw;
      throw partial(fmt::format("the store listed a part of it, and then failed. {}", error.what()));
    }
  }
  std::vector<Entry> entries;
  entries.reserve(found.size());
  for (auto& [key, entry] : found) entries.push_back(std::move(entry));
  return entries;
}

std::string Store::join(std::string_view base, bool base_is_folder, std::string_view path) {
  std::string folder(base_is_folder ? base : base.substr(0, base.rfind('/')));
  if (!folder.ends_with('/')) folder += '/';
  return folder.append(path);
}

}  // namespace lens::remote
