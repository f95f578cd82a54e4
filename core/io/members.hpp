// The files in an archive, as its format has listed them.
#pragma once

#include <map>

#include "io/source.hpp"
#include "io/transports.hpp"

namespace lens::core {

class Members;

// It has a name of its own, and the places in its findings count from its start.
class MemberSource final : public Source {
 public:
  // `name` must outlive the source.
  MemberSource(const Members& archive, std::string_view name, Source& content)
      : Source(name, content.size(), content.flags()), archive_(archive), content_(content) {}

  // Null if there is no such file in its folder.
  [[nodiscard]] Source* beside(std::string_view file_name) const;

  FileRange in_file(std::uint64_t offset, std::uint64_t length) override { return content_.in_file(offset, length); }
  NamedRange in_named_file(std::uint64_t offset, std::uint64_t length) override { return {offset, length, true, this}; }
  Source* stream() override { return content_.stream(); }
  void hold() override { content_.hold(); }
  void release() override { content_.release(); }
  void rest() override { content_.rest(); }

 private:
  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override {
    return content_.read_some(offset, out, length);
  }

  const Members& archive_;
  Source& content_;
};

// A member's address is its printable name: the archive's, a slash, and its path. Safe on any thread once filled.
class Members {
 public:
  explicit Members(std::string name) : name_(std::move(name)) {}

  // Without `content`, opening it fails for that reason. The first file of a path stands.
  void add(std::string_view path, Source* content, std::string_view reason);

  [[nodiscard]] std::string address_of(std::string_view path) const;
  [[nodiscard]] bool has_file(std::string_view address) const { return files_.contains(address); }
  [[nodiscard]] Source& open(std::string_view address) const;
  [[nodiscard]] std::vector<Entry> list(const std::string& address) const;

 private:
  struct File {
    std::unique_ptr<MemberSource> source;
    std::string reason;
  };

  std::string name_;
  std::map<std::string, File, std::less<>> files_;
};

}  // namespace lens::core
