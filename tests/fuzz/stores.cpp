// The real HTTP client and stores against a server that says anything: ranges, redirects, listings and tokens.
#include <unistd.h>

#include <utility>

#include "scripted_server.hpp"
#include "targets.hpp"
#include "transports/remote/remote_file.hpp"

namespace lens::fuzz {
namespace {

// Replaces the whole environment, so that no real credential, program or endpoint is ever found.
class Environment {
 public:
  // A word in the address picks the source of AWS credentials.
  explicit Environment(std::string_view address) {
    const std::string origin(trusted_origin);
    for (const char* name :
         {"HF_ENDPOINT", "API_ENDPOINT_OVERRIDE", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"})
      set(name, origin);
    set("GCE_METADATA_HOST", origin.substr(origin.rfind('/') + 1));
    set("HOME", "/nonexistent");
    set("HF_TOKEN", std::string(secret));
    if (address.find("container") != address.npos) set("AWS_CONTAINER_CREDENTIALS_FULL_URI", origin + "/role");
    if (address.find("identity") != address.npos) {
      set("AWS_WEB_IDENTITY_TOKEN_FILE", identity_.path());
      set("AWS_ROLE_ARN", "arn:aws:iam::1:role/reader");
    }
    for (std::string& entry : entries_) pointers_.push_back(entry.data());
    pointers_.push_back(nullptr);
    real_ = std::exchange(environ, pointers_.data());
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { environ = real_; }

 private:
  void set(const std::string& name, const std::string& value) { entries_.push_back(name + '=' + value); }

  ScratchFile identity_{"token"};
  std::vector<std::string> entries_;
  std::vector<char*> pointers_;
  char** real_;
};

void read_and_compare(File& file, std::uint64_t offset, std::uint64_t length) {
  if (offset >= file.size()) return;
  std::vector<char> bytes(std::min(length, file.size() - offset));
  file.read(offset, bytes.data(), bytes.size());
  for (std::size_t i = 0; i < bytes.size() && has_served_only_content(); ++i) {
    if (bytes[i] != content_at(offset + i)) fail("bytes from another place were taken for a range");
  }
}

}  // namespace

bool fuzz_stores(const Files& files) {
  const std::string& address = files.path;
  const auto make = address.starts_with("hf://")   ? remote::make_hub_store
                    : address.starts_with("s3://") ? remote::make_s3_store
                    : address.starts_with("gs://") ? remote::make_gcs_store
                                                   : remote::make_web_store;
  const Environment environment(address);
  script_server(files);
  remote::Client client({.retries = 0});
  const std::unique_ptr<remote::Store> store = make(client, {});
  std::unique_ptr<remote::Object> object = store->object(address);
  if (!object) return store->folder_kind(address) && !store->list(address).empty();
  remote::RemoteFile file(client, std::move(object), store->display(address));
  read_and_compare(file, 0, 100);
  read_and_compare(file, 70'000, 1000);
  return true;
}

}  // namespace lens::fuzz
