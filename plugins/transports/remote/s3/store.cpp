// Amazon S3, and the servers that speak its protocol.
#include <fmt/core.h>

#include "listing.hpp"
#include "refusal.hpp"
#include "session.hpp"

namespace lens::remote {
namespace s3 {
namespace {

constexpr int max_recoveries = 3;

Address address_of(std::string_view text) {
  if (std::optional<Address> address = Address::parse(text)) return *address;
  throw unavailable(
      "an S3 address has no valid bucket name. Write s3://bucket/key, with an access point's alias rather "
      "than its ARN, and without credentials.");
}

class S3Object final : public Object {
 public:
  S3Object(Session& session, Address address) : session_(session), address_(std::move(address)) {}

  Request request() override { return session_.request(address_); }

  bool recover(const Request& sent, const Response& answer) override {
    return session_.recover(address_.bucket, sent, answer);
  }

  [[nodiscard]] Error refusal(const std::string& name, const Response& answer) const override {
    return session_.refusal(name, answer);
  }

 private:
  Session& session_;
  Address address_;
};

class S3Store final : public Store {
 public:
  S3Store(Client& client, const StoreOptions& options)
      : client_(client), session_(client, options, Settings(environment)) {}

  std::unique_ptr<Object> object(std::string_view text) override {
    Address address = address_of(text);
    if (address.key.empty() || address.key.ends_with('/')) return nullptr;
    return std::make_unique<S3Object>(session_, std::move(address));
  }

  // What stands where the bucket should may be a key and its secret.
  std::string display(std::string_view text) override { return std::string(Address::parse(text) ? text : "s3://..."); }

 private:
  Page page(std::string_view text, const std::string& cursor) override {
    Address folder = address_of(text);
    if (!folder.key.empty() && !folder.key.ends_with('/')) folder.key += '/';
    const std::string name = fmt::format("s3://{}/{}", folder.bucket, folder.key);
    Parameters query{{"list-type", "2"}, {"prefix", folder.key}, {"delimiter", "/"}, {"encoding-type", "url"}};
    if (!cursor.empty()) query["continuation-token"] = cursor;
    const Response answer = ask_bucket(folder.bucket, query, name);
    if (lacks_permission(answer) || answer.status == 405 || answer.status == 501) {
      throw unsupported(
          fmt::format("{} cannot be listed ({}). Grant s3:ListBucket, or name a file.", name, cause_of(answer)));
    }
    if (!answer.succeeded()) throw session_.refusal(name, answer);
    if (std::optional<Page> parsed = parse_page(answer.body, folder.key)) return std::move(*parsed);
    throw unavailable(fmt::format("cannot list {}: the answer is no complete S3 listing. Check the endpoint.", name));
  }

  Response ask_bucket(const std::string& bucket, const Parameters& query, const std::string& name) {
    for (int recoveries = 0;; ++recoveries) {
      Request sent;
      Response answer = client_.fetch(name, [&] { return sent = session_.request({bucket, ""}, query); });
      if (answer.succeeded() || recoveries == max_recoveries || !session_.recover(bucket, sent, answer)) return answer;
    }
  }

  Client& client_;
  Session session_;
};

}  // namespace
}  // namespace s3

std::unique_ptr<Store> make_s3_store(Client& client, const StoreOptions& options) {
  return std::make_unique<s3::S3Store>(client, options);
}

}  // namespace lens::remote
