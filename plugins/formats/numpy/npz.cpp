#include <fmt/core.h>

#include <algorithm>

#include "formats/numpy/header.hpp"
#include "formats/numpy/members.hpp"
#include "formats/numpy/npy.hpp"
#include "lib/ndarray/objects.hpp"
#include "lib/pth/payloads.hpp"

namespace npy {
namespace {

// Headers are read side by side, since each costs a remote file a round trip.
constexpr std::size_t members_at_once = 64;
// Of members that hold no tensor to be scanned.
constexpr std::uint64_t max_verified_bytes = 256 << 20;

struct Opened {
  std::optional<lens::Source> content;
  std::optional<Header> header;
  std::optional<lens::Error> failure;
};

std::string array_name(const zip::Member& member) {
  return member.name.substr(0, member.name.size() - std::string_view(".npy").size());
}

Opened open_member(const lens::Source& file, const zip::Member& member) {
  Opened opened;
  try {
    opened.content = zip::open(file, member);
    if (is_array(member)) {
      opened.header = read_header(*opened.content, 0);
      if (!opened.header) throw lens::damaged("it ends inside its header");
      if (!opened.header->dtype.has_objects() && opened.header->end_offset > member.size_bytes) {
        throw lens::damaged(fmt::format("it needs {} bytes and has {}", opened.header->end_offset, member.size_bytes));
      }
    }
  } catch (const lens::Error& error) {
    if (!pickle::is_about_content(error)) throw;
    opened.failure = error;
  }
  if (opened.content) opened.content->rest();
  return opened;
}

class Archive {
 public:
  Archive(const lens::Source& file, lens::Catalog& catalog)
      : file_(file), catalog_(catalog), arrays_(catalog), payloads_(catalog) {}

  void describe() {
    Members members = read_members(file_);
    ndarray::NameLimit names;
    for (const zip::Member& member : members.whole) {
      if (is_array(member)) names.count(array_name(member));
    }
    for (std::size_t first = 0; first < members.whole.size(); first += members_at_once) {
      std::vector<Opened> batch(std::min(members_at_once, members.whole.size() - first));
      const auto open = [&](std::size_t i) { batch[i] = open_member(file_, members.whole[first + i]); };
      if (file_.is_remote()) {
        catalog_.for_each(batch.size(), open);
      } else {
        for (std::size_t i = 0; i < batch.size(); ++i) open(i);
      }
      for (std::size_t i = 0; i < batch.size(); ++i) add(members.whole[first + i], batch[i]);
    }
    if (!members.damage) return;
    for (const zip::Member& member : members.broken) {
      if (is_array(member)) arrays_.add_lost(array_name(member));
    }
    members.damage->tensors = arrays_.take_names().lost;
    catalog_.add(*members.damage);
  }

 private:
  void add(const zip::Member& member, const Opened& opened) {
    std::optional<lens::Finding> finding;
    if (opened.failure) {
      finding = add_failed(member, opened.content, *opened.failure);
    } else if (!opened.header) {
      finding = add_other(member, *opened.content);
    } else if (opened.header->dtype.has_objects()) {
      finding = add_objects(member, *opened.content, opened.header->data_offset);
    } else {
      finding = add_array(member, *opened.content, *opened.header);
    }
    ndarray::Names names = arrays_.take_names();
    if (!finding) return;
    finding->tensors = std::move(names.all);
    catalog_.add(*finding);
  }

  // np.load gives such a member as bytes.
  std::optional<lens::Finding> add_other(const zip::Member& member, const lens::Source& content) {
    std::optional<lens::Finding> finding = verify_if_cheap(member, content);
    if (!member.name.ends_with('/') && (finding || !payloads_.add_member(member.name, content))) {
      catalog_.add_left_out(member.name, "a member that is not an .npy file");
    }
    return finding;
  }

  std::optional<lens::Finding> add_array(const zip::Member& member, const lens::Source& content, const Header& header) {
    ndarray::Region region{{content, 0, member.size_bytes, LENS_CHECKSUM_CRC32, member.crc}};
    try {
      arrays_.add(array_name(member), header.array(), region);
      payloads_.add_rest(content, header.end_offset, member.name);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      content.rest();
      return unreadable(member, error);
    }
    if (content.is_sequential()) content.rest();
    return region.is_scanned() ? std::nullopt : verify_if_cheap(member, content);
  }

  std::optional<lens::Finding> add_objects(const zip::Member& member, const lens::Source& content,
                                           std::uint64_t offset) {
    std::optional<lens::Finding> finding = verify(member, content);
    ndarray::Objects objects(content.is_sequential());
    pickle::Input input(content, offset);
    objects.load(input);
    content.rest();
    try {
      objects.check_imports(content, catalog_);
      if (objects.failure()) throw *objects.failure();
      objects.add_to(arrays_,
                     {content, 0, member.size_bytes, finding ? LENS_CHECKSUM_NONE : LENS_CHECKSUM_CRC32, member.crc},
                     array_name(member));
    } catch (const lens::Error& error) {
      if (!pickle::is_about_content(error)) throw;
      if (!finding) return add_failed(member, std::nullopt, error);
      arrays_.add_lost(array_name(member));
    }
    return finding;
  }

  // Changed bytes explain any other fault, and even a feature that seems new.
  std::optional<lens::Finding> add_failed(const zip::Member& member, const std::optional<lens::Source>& content,
                                          const lens::Error& error) {
    std::optional<lens::Finding> finding = content ? verify_if_cheap(member, *content) : std::nullopt;
    const std::string name = is_array(member) ? array_name(member) : member.name;
    if (!finding && error.status() == LENS_UNSUPPORTED) {
      arrays_.add_unread(name, error.what());
      return std::nullopt;
    }
    arrays_.add_lost(name);
    return finding ? finding : unreadable(member, error);
  }

  std::optional<lens::Finding> verify_if_cheap(const zip::Member& member, const lens::Source& content) {
    if (member.size_bytes > max_verified_bytes - verified_bytes_) return std::nullopt;
    verified_bytes_ += member.size_bytes;
    return verify(member, content);
  }

  [[nodiscard]] std::optional<lens::Finding> verify(const zip::Member& member, const lens::Source& content) const {
    std::optional<lens::Finding> finding;
    try {
      if (const std::uint32_t crc = zip::crc32(content); crc != member.crc) {
        finding = zip::finding_on(
            file_, member, lens::rule_id::checksum_mismatch,
            fmt::format("'{}' has CRC-32 {:08x} where {:08x} was saved, so its bytes changed after the save",
                        member.name, crc, member.crc));
      }
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      finding = unreadable(member, error);
    }
    content.rest();
    return finding;
  }

  [[nodiscard]] lens::Finding unreadable(const zip::Member& member, const lens::Error& error) const {
    return zip::finding_on(file_, member, lens::rule_id::malformed,
                           fmt::format("'{}' cannot be read: {}", member.name, error.what()));
  }

  lens::Source file_;
  lens::Catalog& catalog_;
  ndarray::Arrays arrays_;
  pth::Payloads payloads_;
  std::uint64_t verified_bytes_ = 0;
};

}  // namespace

void describe_archive(const lens::Source& file, lens::Catalog& catalog) { Archive(file, catalog).describe(); }

}  // namespace npy
