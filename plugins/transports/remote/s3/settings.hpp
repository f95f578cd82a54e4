// The AWS variables and the chosen profile, read as botocore reads them.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ini.hpp"

namespace lens::remote::s3 {

// Every getter gives an empty text for what is not set.
class Settings {
 public:
  using Variables = std::function<std::string(const char* name)>;

  // Reads both files. LENS_DENIED if one is malformed, or if a profile was named that neither has. An anonymous run
  // needs neither, so it notes that and goes on.
  explicit Settings(Variables variables, bool is_anonymous = false);

  [[nodiscard]] const std::string& profile_name() const { return profile_name_; }
  [[nodiscard]] std::string variable(const char* name) const { return variables_(name); }
  [[nodiscard]] std::string in_credentials_file(const std::string& key) const;
  [[nodiscard]] std::string in_config_file(const std::string& key) const;
  [[nodiscard]] std::string in_profile(const std::string& key) const;

  // The variable, or else the profile's key.
  [[nodiscard]] std::string get(const char* name, const std::string& key) const;
  [[nodiscard]] bool is_on(const char* name, const std::string& key) const;

  [[nodiscard]] std::string region() const;
  [[nodiscard]] std::string ca_bundle() const;
  // For "s3" or "sts", with that service's own variable.
  [[nodiscard]] std::string custom_endpoint(const std::string& service, const char* name) const;

 private:
  Variables variables_;
  std::string profile_name_;
  Section credentials_;
  Section config_;
  std::optional<Section> services_;
};

// Nothing if it cannot be opened. LENS_DENIED if it is over 16 MiB.
std::optional<std::string> read_small_file(const std::string& path);

}  // namespace lens::remote::s3
