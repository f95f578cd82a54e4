// The transport for http(s)://, hf://, s3:// and gs:// addresses.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "http/text.hpp"
#include "hub.hpp"
#include "remote_file.hpp"

namespace lens::remote {
namespace {

class RemoteTransport {
 public:
  static constexpr const char* schemes = "http https hf s3 s3a gs gcs";

  explicit RemoteTransport(const Options& options) : options_{options.flag("anon"), options.flag("requester-pays")} {}
  RemoteTransport(const RemoteTransport&) = delete;
  RemoteTransport& operator=(const RemoteTransport&) = delete;

  ~RemoteTransport() {
    if (client_.requests() == 0) return;
    note(fmt::format("fetched {} bytes ({:.1f} MiB) in {} request{}", client_.bytes_received(),
                     static_cast<double>(client_.bytes_received()) / (1 << 20), client_.requests(),
                     client_.requests() == 1 ? "" : "s"));
  }

  Opened open(std::string_view address, bool file_only) {
    Store& store = store_for(address);
    const std::string name = store.display(address);
    Error as_file = not_found(name + ": no such file or folder. Check the address.");
    if (std::unique_ptr<Object> object = store.object(address)) {
      try {
        return {LENS_ENTRY_FILE, std::make_unique<RemoteFile>(client_, std::move(object), name)};
      } catch (const Error& error) {
        if (error.status() != LENS_NOT_FOUND && error.status() != LENS_DENIED) throw;
        if (error.status() == LENS_NOT_FOUND && store.has_listed(address)) {
          throw unavailable(name + " is listed, but the store does not serve it. Run again once nothing deletes it.");
        }
        as_file = error;
      }
    }
    const std::optional<std::uint32_t> kind = file_only ? std::nullopt : store.folder_kind(address);
    // A policy may grant what is in a folder and refuse its bare name, but only a listing can show that.
    if (kind == LENS_ENTRY_MAYBE_FOLDER && as_file.status() == LENS_DENIED) {
      throw denied(fmt::format("{} If it is a folder, end its address with a slash.", as_file.what()));
    }
    if (!kind) throw as_file;
    return {*kind};
  }

  std::vector<Entry> list(std::string_view folder) { return store_for(folder).list(folder); }

  std::vector<Entry> list_anew(std::string_view folder) {
    store_for(folder).forget(folder);
    return list(folder);
  }

  std::string join(std::string_view base, bool base_is_folder, std::string_view path) {
    return store_for(base).join(base, base_is_folder, path);
  }

  std::string display(std::string_view address) { return store_for(address).display(address); }

  static std::string locate(std::string_view address) {
    std::string on_hub = hub_address_of_page(address);
    if (lowered(address).starts_with("hf://")) on_hub = address;
    return !on_hub.empty() && is_hub_offline() ? path_in_hub_cache(on_hub) : on_hub;
  }

 private:
  // Each starts on first use, so that a run looks only for the credentials that it needs.
  Store& store_for(std::string_view address) {
    const std::string scheme = lowered(address.substr(0, address.find(':')));
    const auto make = scheme == "hf"               ? make_hub_store
                      : scheme.starts_with("s3")   ? make_s3_store
                      : scheme.starts_with("http") ? make_web_store
                                                   : make_gcs_store;
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Store>& store = stores_[scheme];
    if (!store) store = make(client_, options_);
    return *store;
  }

  StoreOptions options_;
  Client client_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Store>> stores_;
};

}  // namespace
}  // namespace lens::remote

LENS_PLUGIN("remote", "Reads HTTP, the Hugging Face Hub, S3 and GCS by byte range",
            lens::transport<lens::remote::RemoteTransport>())
