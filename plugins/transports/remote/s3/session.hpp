#pragma once

#include "endpoints.hpp"
#include "sources.hpp"
#include "transports/remote/store.hpp"

namespace lens::remote::s3 {

// Builds signed requests, and learns from refusals: a bucket's region, the server's time, that a token has expired.
// Safe on any thread.
class Session {
 public:
  Session(Client& client, const StoreOptions& options, const Settings& settings);

  Request request(const BucketAddress& address, Parameters query = {}, const char* method = "GET");

  // Whether a request built anew may fare better.
  bool recover(const std::string& bucket, const Request& sent, const Response& answer);

  Error refusal(const std::string& name, const Response& answer);

 private:
  Expiring<std::optional<Credentials>> obtain_credentials();
  bool renew_credentials(const Request& sent);
  bool correct_clock(const Response& answer);
  bool correct_region(const std::string& bucket, const Request& sent, const Response& answer);
  std::string region_named_by(const std::string& bucket, const Response& answer);
  std::string region_of(const std::string& bucket);

  Client& client_;
  StoreOptions options_;
  S3Endpoint endpoint_;
  std::string default_region_;
  std::string ca_bundle_;
  Refreshing<std::optional<Credentials>> credentials_;
  bool had_credentials_ = false;  // only the one thread that renews them uses it
  std::atomic<std::time_t> clock_offset_seconds_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;  // by bucket
};

}  // namespace lens::remote::s3
