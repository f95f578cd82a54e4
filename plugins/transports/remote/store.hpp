// What differs between a web server, the Hub, S3 and GCS. Ranges, retries, redirects and pinning are the same for all.
#pragma once

#include <lens/sdk/transport.hpp>
#include <memory>
#include <optional>
#include <set>
#include <variant>

#include "http/client.hpp"

namespace lens::remote {

// One file of a store. Safe on any thread.
class Object {
 public:
  virtual ~Object() = default;

  // A GET of the content with fresh credentials, built for every attempt. Range and If-Match are added afterwards.
  virtual Request request() = 0;

  // Sees the answer that opened the file, before any later range is asked for.
  virtual void pin(const Response& /*first*/) {}
  // Whether its address already fixes the content, so that its ETag may vary.
  [[nodiscard]] virtual bool is_immutable() const { return false; }

  // The size that another source has stated, which the server must agree with.
  [[nodiscard]] virtual std::uint64_t promised_size() const { return unknown; }
  // The same for its SHA-256, in hexadecimal. Empty if there is none.
  [[nodiscard]] virtual std::string promised_sha256() const { return ""; }

  // Sees every answer to `request` that is neither a success nor transient, redirects included. Returns true if the
  // request is worth building again: the region was wrong, a token or a signed address had expired. That is bounded.
  virtual bool recover(const Request& /*sent*/, const Response& /*answer*/) { return false; }

  // The error for such an answer, with its remedy and no secret. `name` is the printable address.
  [[nodiscard]] virtual Error refusal(const std::string& name, const Response& answer) const;
};

struct Page {
  std::vector<Entry> entries;
  std::string next = {};  // what to ask for the next page by; empty on the last
};

// Safe on any thread. The defaults suit addresses of the form scheme://bucket/key, whose keys are literal.
class Store {
 public:
  virtual ~Store() = default;

  // Null if the address can only be a folder, as when it ends in a slash.
  virtual std::unique_ptr<Object> object(std::string_view address) = 0;

  // For an address that is no file, or was refused as one: LENS_ENTRY_FOLDER, LENS_ENTRY_MAYBE_FOLDER or nothing.
  virtual std::optional<std::uint32_t> folder_kind(std::string_view address);

  // All names directly in a folder, or an error. LENS_UNSUPPORTED, which has the formats guess names, is kept for a
  // store that declines from the start. Remembered, since the listing that finds a folder is wanted again to read it.
  std::vector<Entry> list(std::string_view folder);
  [[nodiscard]] bool has_listed(std::string_view file);
  // Drops the listings of a folder and of all below it.
  void forget(std::string_view folder);

  virtual std::string join(std::string_view base, bool base_is_folder, std::string_view path);
  virtual std::string display(std::string_view address) { return std::string(address); }

 protected:
  // `cursor` is empty for the first page. LENS_UNSUPPORTED if listing is impossible or not permitted.
  virtual Page page(std::string_view folder, const std::string& cursor) = 0;

 private:
  Page first_page(std::string_view folder);
  std::vector<Entry> all_pages(std::string_view folder);

  std::mutex listings_mutex_;
  std::map<std::string, std::variant<std::vector<Entry>, Error>, std::less<>> listings_;
  std::set<std::string, std::less<>> listed_;  // the addresses of their entries; a folder's ends in a slash
};

struct StoreOptions {
  bool anonymous = false;
  bool requester_pays = false;
};

std::unique_ptr<Store> make_web_store(Client& client, const StoreOptions& options);
std::unique_ptr<Store> make_hub_store(Client& client, const StoreOptions& options);
std::unique_ptr<Store> make_s3_store(Client& client, const StoreOptions& options);
std::unique_ptr<Store> make_gcs_store(Client& client, const StoreOptions& options);

}  // namespace lens::remote
