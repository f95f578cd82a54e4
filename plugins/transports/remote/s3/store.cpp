// Amazon S3, and the servers that speak its protocol.
#include <fmt/core.h>

#include "answers.hpp"
#include "session.hpp"
#include "transports/remote/http/backoff.hpp"

namespace lens::remote {
namespace s3 {
namespace {

constexpr int max_recoveries = 3;

class S3Object final : public Object {
 public:
  S3Object(Session& session, BucketAddress address) : session_(session), address_(std::move(address)) {}

  Request request() override { return session_.request(address_); }

  void pin(const Response& first) override { address_.check_served_version(first.header("x-amz-version-id")); }

  bool recover(const Request& sent, const Response& answer) override {
    return session_.recover(address_.bucket, sent, answer);
  }

  [[nodiscard]] Error refusal(const std::string& name, const Response& answer) const override {
    if (address_.version.empty()) return session_.refusal(name, answer);
    const std::string code = error_code(answer);
    // The second is for an id of the wrong form, and the third for the marker that a deletion leaves.
    if (code == "NoSuchVersion" || code == "InvalidArgument" || code == "MethodNotAllowed") {
      return not_found(
          fmt::format("{} has no version {} to read ({}). List them with `aws s3api list-object-versions`.", name,
                      address_.version, code));
    }
    const Error usual = session_.refusal(fmt::format("version {} of {}", address_.version, name), answer);
    return lacks_permission(answer) ? denied(fmt::format("{} A version needs s3:GetObjectVersion.", usual.what()))
                                    : usual;
  }

 private:
  Session& session_;
  BucketAddress address_;
};

class S3Store final : public BucketStore {
 public:
  S3Store(Client& client, const StoreOptions& options)
      : client_(client), session_(client, options, Settings(environment, options.anonymous)) {}

 private:
  std::unique_ptr<Object> object_at(BucketAddress address) override {
    return std::make_unique<S3Object>(session_, std::move(address));
  }

  // As s3fs spells it.
  BucketAddress split_version(BucketAddress literal) override {
    constexpr std::string_view mark = "?versionId=";
    const std::size_t at = literal.key.find(mark);
    if (at == std::string::npos) return literal;
    return {literal.bucket, literal.key.substr(0, at), literal.key.substr(at + mark.size())};
  }

  Page page(std::string_view text, const std::string& cursor) override {
    const BucketAddress folder = BucketAddress::parse(text);
    const std::string name = display(text);
    Parameters query{{"list-type", "2"}, {"prefix", folder.prefix()}, {"delimiter", "/"}, {"encoding-type", "url"}};
    if (!cursor.empty()) query["continuation-token"] = cursor;
    for (Backoff backoff(client_, name);;) {
      const Response answer = ask_bucket(folder.bucket, query, name);
      if (lacks_permission(answer) || answer.status == 405 || answer.status == 501) {
        throw unsupported(
            fmt::format("{} cannot be listed ({}). Grant s3:ListBucket, or name a file.", name, cause_of(answer)));
      }
      if (!answer.succeeded()) throw session_.refusal(name, answer);
      const pugi::xml_document document = parse_xml(answer.body);
      if (std::optional<Page> parsed = parse_page(document, folder.prefix())) return std::move(*parsed);
      // S3 may fail after it has sent status 200: the document then breaks off, or is an error.
      const bool may_pass = !document.document_element() || local_name(document.document_element()) == "Error";
      backoff.wait_after(session_.request({folder.bucket, ""}),
                         NetworkError(may_pass ? NetworkError::Kind::interrupted : NetworkError::Kind::lasting,
                                      may_pass ? "the answer is no complete S3 listing"
                                               : "the answer is no complete S3 listing. Check the endpoint"));
    }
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
