#pragma once

#include <map>
#include <mutex>

#include "plugins/registry.hpp"
#include "support/settings.hpp"

namespace lens::core {

struct Entry {
  std::string name;
  std::uint32_t kind;
  std::uint64_t size_bytes = 0;  // these two come only with `list_anew`
  std::string version = {};
};

// A seal is the host's own file, and no listing for a plugin shows it.
inline constexpr std::string_view seal_name = "lens.manifest";
bool is_seal(std::string_view name);

// A started transport plugin. Addresses are masked, and only `open` and `list` hand it their secrets. Safe on any
// thread.
class Transport {
 public:
  Transport(const TransportOffer& offer, const Settings& settings);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  [[nodiscard]] const TransportOffer& offer() const { return offer_; }
  [[nodiscard]] lens_opened open(std::string_view address, bool file_only) const;
  [[nodiscard]] std::vector<Entry> list(std::string_view folder) const;
  [[nodiscard]] std::vector<Entry> list_anew(std::string_view folder) const;
  [[nodiscard]] std::string join(std::string_view base, bool base_is_folder, std::string_view path) const;
  [[nodiscard]] std::string display(std::string_view address) const;
  // Empty if the address stands for no other.
  [[nodiscard]] std::string locate(std::string_view address) const;
  [[nodiscard]] bool is_local() const;

 private:
  template <class Function, class... Arguments>
  std::string derived_from(std::string_view address, Function function, Arguments... arguments) const;

  const TransportOffer& offer_;
  void* instance_ = nullptr;
};

// Starts each transport when an address first needs it.
class Transports {
 public:
  Transports(Registry& registry, SettingValues settings) : registry_(registry), settings_(std::move(settings)) {}

  const Transport& for_address(std::string_view address);
  // The address to read for one that a user has named.
  std::string locate(const std::string& address);

 private:
  const Transport& start(const TransportOffer& offer);

  Registry& registry_;
  Settings settings_;
  std::map<const TransportOffer*, Transport> started_;
};

// What comes before "://", in lower case. Empty for a plain path.
std::string scheme_of(std::string_view address);

}  // namespace lens::core
