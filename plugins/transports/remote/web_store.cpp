// Any web server. It cannot list, so formats ask it for well-known names.
#include "store.hpp"

namespace lens::remote {
namespace {

class WebObject final : public Object {
 public:
  explicit WebObject(Request request) : request_(std::move(request)) {}

  Request request() override { return request_; }

 private:
  Request request_;
};

class WebStore final : public Store {
 public:
  explicit WebStore(bool anonymous) : anonymous_(anonymous) {}

  std::unique_ptr<Object> object(std::string_view address) override {
    Request request{Url::parse(address)};
    if (request.url.path.ends_with('/')) return nullptr;
    if (!request.url.userinfo.empty() && !anonymous_) {
      request.headers["authorization"] = request.url.basic_authorization();
    }
    return std::make_unique<WebObject>(std::move(request));
  }

  Page page(std::string_view folder, const std::string& /*cursor*/) override {
    throw unsupported(display(folder) + " cannot be listed");
  }

  // The query goes along, since it may be a token for the whole folder.
  std::string join(std::string_view base, bool base_is_folder, std::string_view path) override {
    const Url url = Url::parse(base);
    return url.scheme + "://" + (url.userinfo.empty() ? "" : url.userinfo + "@") + url.authority +
           Store::join(url.path, base_is_folder, percent_encoded(path, "/")) +
           (url.query.empty() ? "" : "?" + url.query);
  }

  std::string display(std::string_view address) override { return Url::parse(address).display(); }

 private:
  bool anonymous_;
};

}  // namespace

std::unique_ptr<Store> make_web_store(Client& /*client*/, const StoreOptions& options) {
  return std::make_unique<WebStore>(options.anonymous);
}

}  // namespace lens::remote
