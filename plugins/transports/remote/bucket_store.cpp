#include "bucket_store.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <lens/sdk/export.hpp>

namespace lens::remote {
namespace {

std::string_view scheme_of(std::string_view text) { return text.substr(0, text.find(':')); }

std::string without_version(std::string_view scheme, const BucketAddress& address) {
  return fmt::format("{}://{}/{}", scheme, address.bucket, address.key);
}

}  // namespace

BucketAddress BucketAddress::parse(std::string_view text) {
  static const RE2 form(R"((?s)\w+://([\w-][\w.-]*)(?:/(.*))?)", RE2::Latin1);
  BucketAddress address;
  if (!RE2::FullMatch(text, form, &address.bucket, &address.key)) {
    throw unavailable(
        "an address has no valid bucket name. Write s3://bucket/key or gs://bucket/name, without credentials, and "
        "with an access point's alias rather than its ARN.");
  }
  return address;
}

void BucketAddress::check_served_version(const std::string& served) const {
  if (version.empty() || served.empty() || served == version) return;
  throw unavailable(fmt::format(
      "the server sends another version of {} than {}. Check that the endpoint supports versions.", key, version));
}

bool add_key(Page& page, std::string_view prefix, std::string_view key, const std::string& size, std::string version) {
  if (key.empty() || !key.starts_with(prefix)) return false;
  key.remove_prefix(prefix.size());
  // Some servers ignore the delimiter, and list deeper keys too.
  const std::string name(key.substr(0, key.find('/')));
  // An empty name is the marker that consoles leave for the folder itself.
  if (!name.empty() && name != "." && name != "..")
    page.entries.push_back(
        {name, name.size() < key.size(), std::strtoull(size.c_str(), nullptr, 10), std::move(version)});
  return true;
}

std::unique_ptr<Object> BucketStore::object(std::string_view text) {
  BucketAddress address = address_of(text);
  if (address.is_folder() && !address.version.empty()) {
    throw unavailable(display(text) + " is a folder, and only objects have versions. Name a file, or no version.");
  }
  if (!address.version.empty()) note(fmt::format("reading version {} of {}", address.version, display(text)));
  return address.is_folder() ? nullptr : object_at(std::move(address));
}

std::optional<std::uint32_t> BucketStore::folder_kind(std::string_view text) {
  return address_of(text).version.empty() ? Store::folder_kind(text) : std::nullopt;
}

std::string BucketStore::join(std::string_view base, bool base_is_folder, std::string_view path) {
  if (base_is_folder) return Store::join(base, true, path);
  const std::string file = without_version(scheme_of(base), address_of(base));
  const std::string beside = Store::join(file, false, path);
  // A format may open its own target again by name, and must get the same version.
  return beside == file ? std::string(base) : beside;
}

std::string BucketStore::display(std::string_view text) {
  try {
    BucketAddress::parse(text);
  } catch (const Error&) {
    return fmt::format("{}://...", scheme_of(text));  // It may hold a secret.
  }
  const BucketAddress address = address_of(text);
  return address.version.empty() ? std::string(text) : without_version(scheme_of(text), address);
}

BucketAddress BucketStore::address_of(std::string_view text) {
  BucketAddress literal = BucketAddress::parse(text);
  return has_listed(text) ? literal : split_version(std::move(literal));
}

}  // namespace lens::remote
