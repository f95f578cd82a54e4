// What S3 and GCS share: addresses of the form scheme://bucket/key, versions of objects, and folders made of prefixes.
#pragma once

#include "store.hpp"

namespace lens::remote {

struct BucketAddress {
  std::string bucket;
  std::string key;
  std::string version = {};  // empty for the latest

  // Takes all of the key literally: nothing in it is unescaped or resolved. Its errors do not quote the text.
  static BucketAddress parse(std::string_view text);

  // What the keys in a folder of this name start with.
  [[nodiscard]] std::string prefix() const { return key.empty() || key.ends_with('/') ? key : key + '/'; }
  [[nodiscard]] bool is_folder() const { return key == prefix(); }

  // Throws if the server has ignored the version, and says that it serves another.
  void check_served_version(const std::string& served) const;
};

// Adds the file or subfolder of the folder `prefix` that `key` stands for. False if the key does not belong there.
[[nodiscard]] bool add_key(Page& page, std::string_view prefix, std::string_view key, const std::string& size,
                           std::string version);

class BucketStore : public Store {
 public:
  std::unique_ptr<Object> object(std::string_view text) final;
  std::optional<std::uint32_t> folder_kind(std::string_view text) final;
  // A version belongs to one object, so the files beside it are read at their latest.
  std::string join(std::string_view base, bool base_is_folder, std::string_view path) final;
  // Without the version, since formats tell a file's name by it.
  std::string display(std::string_view text) final;

 protected:
  virtual std::unique_ptr<Object> object_at(BucketAddress address) = 0;
  // With the end of the key moved to `version`, if it selects one.
  virtual BucketAddress split_version(BucketAddress literal) = 0;

 private:
  BucketAddress address_of(std::string_view text);
};

}  // namespace lens::remote
