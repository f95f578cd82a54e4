#include "formats/pth/archive.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "formats/pth/members.hpp"
#include "lib/pth/contents.hpp"
#include "lib/pth/imports.hpp"
#include "lib/pth/payloads.hpp"
#include "lib/pth/saves.hpp"

namespace pth {
namespace {

constexpr std::uint64_t max_inflated_pickle_bytes = 64 << 20;
constexpr std::uint64_t max_verified_extra_bytes = 16 << 20;
// Such a file has been fetched whole by the time that its directory is read.
constexpr std::uint64_t small_file_bytes = 64 << 10;

class Archive {
 public:
  Archive(const lens::Source& source, lens::Catalog& catalog)
      : source_(source), catalog_(catalog), members_(read_members(source)), top_(find_top_folder(members_.list)) {}

  void describe() {
    if (find("archive_format") != nullptr && find("data.pkl") == nullptr) {
      throw lens::unsupported(source_.name() +
                              " is a torch.export archive (.pt2), which is not read. Save "
                              "torch.export.load(path).state_dict with torch.save, and check that.");
    }
    if (find("data.pkl") == nullptr && !members_.damage) throw lens::damaged("the ZIP archive has no data.pkl");
    read_pickle("data", "");
    read_pickle("constants", "constants");
    check_other_members();
    report_losses();
  }

 private:
  // The name below the top folder, or nothing for a member outside it.
  [[nodiscard]] std::string_view inner_name(const zip::Member& member) const {
    return top_ && member.name.starts_with(*top_) ? std::string_view(member.name).substr(top_->size()) : "";
  }

  [[nodiscard]] const zip::Member* find(std::string_view name) const {
    const auto found =
        std::ranges::find(members_.list, name, [&](const zip::Member& member) { return inner_name(member); });
    return found == members_.list.end() ? nullptr : &*found;
  }

  // "big" and "little" differ in length, which saves a remote file one request.
  [[nodiscard]] bool is_big_endian() const {
    const zip::Member* member = find("byteorder");
    return member != nullptr && member->size_bytes == std::string_view("big").size();
  }

  [[nodiscard]] Storages storages_in(const std::string& folder) const {
    const bool big_endian = is_big_endian();
    Storages storages;
    storages.reserve(members_.list.size());
    for (const zip::Member& member : members_.list) {
      const std::string_view name = inner_name(member);
      if (name.starts_with(folder)) storages.add(name.substr(folder.size()), {source_, member, big_endian});
    }
    return storages;
  }

  // Arrays inside a compressed pickle would each inflate it again from its start.
  [[nodiscard]] lens::Source open_pickle(const zip::Member& member) const {
    const lens::Source content = zip::open(source_, member);
    if (member.method == zip::stored || member.size_bytes > max_inflated_pickle_bytes) return content;
    return source_.from_memory(content.read(0, member.size_bytes));
  }

  void read_pickle(const std::string& stem, std::string_view prefix) {
    const zip::Member* member = find(stem + ".pkl");
    if (member == nullptr) return;
    if (std::ranges::count(members_.list, member->name, &zip::Member::name) > 1) {
      throw lens::damaged(
          fmt::format("the archive holds '{}' twice, and loaders differ in which they take", member->name));
    }
    bool is_intact = true;
    try {
      const lens::Source content = open_pickle(*member);
      is_intact = check_crc(*member, content, "so names, shapes and the arrays inside it may be wrong");
      describe_pickle(content, member->method != zip::stored, stem, prefix);
    } catch (const lens::Error& error) {
      if (!pickle::is_about_content(error)) throw;
      if (!is_intact) return;  // The changed bytes are the cause, and have been reported.
      if (error.status() == LENS_UNSUPPORTED) throw;
      catalog_.add(finding_on(*member, lens::rule_id::malformed,
                              fmt::format("'{}' cannot be read: {}", member->name, error.what())));
    }
  }

  void describe_pickle(const lens::Source& content, bool is_compressed, const std::string& stem,
                       std::string_view prefix) {
    pickle::Document document(pickle::limits_for(is_compressed));
    const pickle::Node* root = nullptr;
    load_checking_imports(document, content, catalog_, [&] {
      pickle::Input input(content, 0);
      root = &document.load(input);
    });
    if (prefix.empty()) add_metadata(*root, catalog_);
    Storages storages = storages_in(stem + "/");
    const std::vector<std::string> lost = add_tensors({document, *root, content}, storages, catalog_, prefix);
    lost_.insert(lost_.end(), lost.begin(), lost.end());
    content.rest();
  }

  bool check_crc(const zip::Member& member, const lens::Source& content, std::string_view consequence) {
    const std::uint32_t crc = member.crc == 0 ? 0 : zip::crc32(content);
    if (crc == member.crc) return true;
    catalog_.add(finding_on(
        member, lens::rule_id::checksum_mismatch,
        fmt::format("'{}' has CRC-32 {:08x} where {:08x} was saved, {}", member.name, crc, member.crc, consequence)));
    return false;
  }

  // The version, the byte order, and TorchScript's code and extra files. Remotely, each would cost a request.
  void check_other_members() {
    const bool is_cheap = !source_.is_remote() || source_.size() <= small_file_bytes;
    Payloads payloads(catalog_);
    for (const zip::Member& member : members_.list) {
      const std::string_view name = inner_name(member);
      if (name.starts_with("data/") || name.starts_with("constants/") || name == "data.pkl" || name == "constants.pkl")
        continue;
      const bool is_verified = is_cheap && member.size_bytes <= max_verified_extra_bytes;
      const bool is_extra = name.starts_with("extra/");
      if (!is_verified && !is_extra) continue;
      try {
        const lens::Source content = zip::open(source_, member);
        if (is_verified) check_crc(member, content, "so the file changed after it was saved");
        content.rest();
        if (is_extra) payloads.add_member(std::string(name), content);
      } catch (const lens::Error& error) {
        if (error.status() != LENS_DAMAGED) throw;
        catalog_.add(finding_on(member, lens::rule_id::malformed, error.what()));
      }
    }
  }

  void report_losses() {
    if (!members_.damage && !lost_.empty()) {
      members_.damage = {.rule = lens::rule_id::malformed,
                         .message = "the archive has no data member for some of the tensors in its pickle",
                         .file = source_.name()};
    }
    if (!members_.damage) return;
    members_.damage->tensors = std::move(lost_);
    catalog_.add(*members_.damage);
  }

  [[nodiscard]] lens::Finding finding_on(const zip::Member& member, const char* rule, std::string message) const {
    lens::Finding finding = zip::finding_on(source_, member, rule, std::move(message));
    finding.advice = "Copy or download the file again, or use another copy.";
    finding.key = inner_name(member);
    return finding;
  }

  lens::Source source_;
  lens::Catalog& catalog_;
  Members members_;
  std::optional<std::string> top_;
  std::vector<std::string> lost_;
};

}  // namespace

void describe_archive(const lens::Source& source, lens::Catalog& catalog) { Archive(source, catalog).describe(); }

}  // namespace pth
