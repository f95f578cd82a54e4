#pragma once

#include <map>

#include "support/basics.hpp"

namespace lens::core {

using SettingValues = std::map<std::string, std::string, std::less<>>;

// Named settings in the form that plugins read.
class Settings {
 public:
  explicit Settings(SettingValues values) : values_(std::move(values)) {}
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  [[nodiscard]] const lens_options* abi() const { return &abi_; }
  [[nodiscard]] const SettingValues& values() const { return values_; }

 private:
  static int get(const lens_options* self, lens_str name, lens_str* value) {
    const SettingValues& values = *static_cast<const SettingValues*>(self->host_data);
    const auto found = values.find(view(name));
    if (found == values.end()) return 0;
    *value = to_c(found->second);
    return 1;
  }

  SettingValues values_;
  lens_options abi_{sizeof(lens_options), &values_, get};
};

}  // namespace lens::core
