// Default addresses are checked as strings: nothing here makes a request.
#include "transports/remote/gcs/settings.hpp"

#include <doctest/doctest.h>

#include <cstdlib>

#include "transports/remote/hub.hpp"

using namespace lens::remote;

namespace {

void set_only(std::initializer_list<std::pair<const char*, const char*>> variables) {
  ::clearenv();
  for (const auto& [name, value] : variables) ::setenv(name, value, 1);
}

std::string parts_of(const char* text) {
  const HubAddress address = HubAddress::parse(text);
  return address.kind + '|' + address.repository + '|' + address.revision + '|' + address.path;
}

}  // namespace

TEST_CASE("default addresses") {
  set_only({{"HOME", "/home/me"}});
  CHECK(hub_endpoint().text() == "https://huggingface.co");
  CHECK(gcs::storage_endpoint().api == "https://storage.googleapis.com/storage/v1");
  CHECK(gcs::metadata_server().value().root.text() == "http://169.254.169.254/");
  CHECK(gcs::gcloud_credentials_path() == "/home/me/.config/gcloud/application_default_credentials.json");
}

TEST_CASE("only an emulator is assumed to lack TLS") {
  set_only({{"API_ENDPOINT_OVERRIDE", "private.test/"}});
  CHECK(gcs::storage_endpoint().api == "https://private.test/storage/v1");
  CHECK_FALSE(gcs::storage_endpoint().is_emulator);
  set_only({{"API_ENDPOINT_OVERRIDE", "private.test"}, {"STORAGE_EMULATOR_HOST", "localhost:9023"}});
  CHECK(gcs::storage_endpoint().api == "http://localhost:9023/storage/v1");
  CHECK(gcs::storage_endpoint().is_emulator);
}

TEST_CASE("the metadata server can be moved or turned off") {
  set_only({{"GCE_METADATA_HOST", "a.test:81"}, {"GCE_METADATA_IP", "127.0.0.1"}});
  CHECK(gcs::metadata_server().value().root.authority == "a.test:81");
  set_only({{"GCE_METADATA_HOST", "a.test:81"}, {"NO_GCE_CHECK", "True"}});
  CHECK_FALSE(gcs::metadata_server().has_value());
}

TEST_CASE("Hub addresses") {
  CHECK(parts_of("hf://gpt2") == "models|gpt2|main|");
  CHECK(parts_of("hf://gpt2@v1/a/b") == "models|gpt2|v1|a/b");
  CHECK(parts_of("hf://o/n/a@b") == "models|o/n|main|a@b");
  CHECK(parts_of("hf://o/n@refs/pr/12/a") == "models|o/n|refs/pr/12|a");
  CHECK(parts_of("hf://datasets/o/n@team%2Fbranch/") == "datasets|o/n|team/branch|");
  for (const char* text : {"hf://", "hf://o/n@", "hf://o/n?x"}) CHECK_THROWS_AS(parts_of(text), lens::Error);
}
