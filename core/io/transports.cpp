#include "io/transports.hpp"

#include <cctype>
#include <filesystem>
#include <lens/sdk/tensor.hpp>

#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {

// The address that `function` makes of another. It is given the secrets, since only a transport knows where a path
// ends.
template <class Function, class... Arguments>
std::string Transport::derived_from(std::string_view address, Function function, Arguments... arguments) const {
  const std::string actual = revealed_address(address);
  const std::string result = offer_.plugin->call_for_text(function, instance_, to_c(actual), arguments...);
  return actual == address ? result : masked(result);
}

Transport::Transport(const TransportOffer& offer, const Settings& settings) : offer_(offer) {
  offer_.plugin->call(offer_.table.create, settings.abi(), &instance_);
}

Transport::~Transport() { offer_.table.destroy(instance_); }

lens_opened Transport::open(std::string_view address, bool file_only) const {
  lens_opened opened{};
  opened.struct_size = sizeof opened;
  const std::string actual = revealed_address(address);
  try {
    offer_.plugin->call(offer_.table.open, instance_, to_c(actual), file_only ? 1 : 0, &opened);
  } catch (const Error& error) {
    throw file_only ? error : with_address_mistake(address, error);
  }
  return opened;
}

std::vector<Entry> Transport::list(std::string_view folder) const {
  std::vector<Entry> entries;
  const lens_entry_sink sink{&entries, [](void* context, lens_str name, uint32_t kind) {
                               static_cast<std::vector<Entry>*>(context)->push_back({copied(name), kind});
                             }};
  offer_.plugin->call(offer_.table.list, instance_, to_c(revealed_address(folder)), &sink);
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

std::vector<Entry> Transport::list_anew(std::string_view folder) const {
  if (offer_.table.list_anew == nullptr) return list(folder);
  std::vector<Entry> entries;
  const lens_listing_sink sink{&entries, [](void* context, const lens_entry* given) {
                                 const lens_entry entry = widened(given);
                                 static_cast<std::vector<Entry>*>(context)->push_back(
                                     {copied(entry.name), entry.kind, entry.size_bytes, copied(entry.version)});
                               }};
  offer_.plugin->call(offer_.table.list_anew, instance_, to_c(revealed_address(folder)), &sink);
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

std::string Transport::join(std::string_view base, bool base_is_folder, std::string_view path) const {
  return derived_from(base, offer_.table.join, base_is_folder ? 1 : 0, to_c(path));
}

std::string Transport::display(std::string_view address) const {
  return offer_.plugin->call_for_text(offer_.table.display, instance_, to_c(address));
}

std::string Transport::locate(std::string_view address) const {
  return offer_.table.locate != nullptr ? derived_from(address, offer_.table.locate) : "";
}

bool Transport::is_local() const { return has_word(offer_.table.schemes, "file"); }

bool is_seal(std::string_view name) {
  return name.ends_with(seal_name) && (name == seal_name || name[name.size() - seal_name.size() - 1] == '.');
}

std::string scheme_of(std::string_view address) {
  const std::size_t end = address.find("://");
  if (end == std::string_view::npos) return "";
  std::string scheme(address.substr(0, end));
  for (char& c : scheme) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '+' && c != '-') return "";
    c = static_cast<char>(std::tolower(c));
  }
  return scheme;
}

const Transport& Transports::for_address(std::string_view address) {
  const std::string scheme = scheme_of(address);
  const TransportOffer* offer = registry_.find_transport(scheme.empty() ? "file" : scheme);
  if (offer != nullptr) return start(*offer);
  if (scheme.empty())
    throw plugin_error("no plugin reads local files. Reinstall lens; `lens plugins` shows what it has.");
  std::vector<std::string> schemes;
  for (const TransportOffer* other : registry_.transports()) {
    for (std::string& known : split(other->table.schemes, ' ')) schemes.push_back(std::move(known));
  }
  // The rest of the address may hold a secret, and no plugin is there to say which part.
  throw usage_error(fmt::format("no plugin reads {}:// addresses.{}", scheme, suggestion(scheme, schemes)));
}

std::string Transports::locate(const std::string& address) {
  std::string actual = for_address(address).locate(address);
  if (std::error_code error; actual.empty() && scheme_of(address).empty() && !std::filesystem::exists(address, error)) {
    registry_.load_transports();  // It may be an address without its scheme.
    for (const TransportOffer* offer : registry_.transports()) {
      if (actual.empty() && offer->table.locate != nullptr) actual = start(*offer).locate(address);
    }
  }
  return actual.empty() ? address : actual;
}

const Transport& Transports::start(const TransportOffer& offer) {
  return started_.try_emplace(&offer, offer, settings_).first->second;
}

}  // namespace lens::core
