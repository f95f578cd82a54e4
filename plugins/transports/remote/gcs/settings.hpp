// Where Google's services are, according to the environment. Nothing here makes a request.
#pragma once

#include <optional>

#include "transports/remote/http/url.hpp"

namespace lens::remote::gcs {

struct Endpoint {
  std::string api;  // ends in /storage/v1
  bool is_emulator = false;
};

Endpoint storage_endpoint();

struct MetadataServer {
  Url root;
  bool is_named = false;  // by a variable
};

// Nothing if it must not be asked.
std::optional<MetadataServer> metadata_server();

// Where `gcloud auth application-default login` keeps its credentials.
std::string gcloud_credentials_path();

}  // namespace lens::remote::gcs
