// Where requests go. Nothing here makes one.
#pragma once

#include "settings.hpp"
#include "transports/remote/bucket_store.hpp"

namespace lens::remote::s3 {

class S3Endpoint {
 public:
  explicit S3Endpoint(const Settings& settings);

  // An empty key gives the bucket itself.
  [[nodiscard]] Url url(const BucketAddress& address, const std::string& region) const;

 private:
  std::optional<Url> custom_;
  std::string style_;
  std::string service_;  // the start of AWS's host name
};

Url sts_url(const Settings& settings);
// Nothing outside a container with a role. LENS_DENIED for a host that must not be sent its token.
std::optional<Url> container_url(const Settings& settings);
// Its path ends in a slash. Nothing if it is turned off.
std::optional<Url> instance_metadata_url(const Settings& settings);

}  // namespace lens::remote::s3
