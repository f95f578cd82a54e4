#include "formats/archive/tar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include <lens/text.hpp>

namespace archive {
namespace {

using namespace std::string_view_literals;

constexpr std::uint64_t block_bytes = 512;
constexpr std::uint64_t max_extended_header_bytes = 1 << 20;
// Writers fill the last record with zeros: 10 KiB unless they are told otherwise.
constexpr std::uint64_t max_padding_bytes = 4 << 20;

bool is_all_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

std::string up_to_nul(std::string_view field) { return std::string(field.substr(0, field.find('\0'))); }

std::optional<std::uint64_t> whole_number(std::string_view text, int base) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// Octal, or base 256 after a first byte of 0x80.
std::optional<std::uint64_t> number_in(std::string_view field) {
  if (field.starts_with("\x80\0\0\0"sv)) {
    std::uint64_t value = 0;
    for (const char byte : field.substr(4)) value = value << 8 | static_cast<unsigned char>(byte);
    return value;
  }
  field = field.substr(0, field.find('\0'));
  field.remove_prefix(std::min(field.size(), field.find_first_not_of(' ')));
  field = field.substr(0, field.find_last_not_of(' ') + 1);
  return field.empty() ? 0 : whole_number(field, 8);
}

// Old writers summed signed bytes.
bool has_its_checksum(std::string header) {
  const std::optional<std::uint64_t> recorded = number_in(std::string_view(header).substr(148, 8));
  header.replace(148, 8, 8, ' ');
  std::int64_t sum = 0;
  std::int64_t signed_sum = 0;
  for (const char byte : header) {
    sum += static_cast<unsigned char>(byte);
    signed_sum += static_cast<signed char>(byte);
  }
  return recorded == static_cast<std::uint64_t>(sum) || recorded == static_cast<std::uint64_t>(signed_sum);
}

// What the headers before a member's own say about it.
struct Extended {
  std::optional<std::string> name;
  std::optional<std::string> link;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;
};

// Each record is "LENGTH KEY=VALUE\n".
void read_pax_records(std::string_view records, Extended& extended) {
  while (!records.empty() && records.front() != '\0') {
    const std::size_t space = records.find(' ');
    const std::size_t equals = records.find('=');
    const std::uint64_t length = whole_number(records.substr(0, space), 10).value_or(0);
    if (length > records.size() || equals >= length || space > equals || records[length - 1] != '\n')
      throw lens::damaged("has a broken PAX record");
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = records.substr(equals + 1, length - equals - 2);
    if ((key == "path" && !extended.is_sparse) || key == "GNU.sparse.name") extended.name = value;
    if (key == "linkpath") extended.link = value;
    if (key == "size" && !(extended.size = whole_number(value, 10))) throw lens::damaged("has no valid size");
    extended.is_sparse |= key.starts_with("GNU.sparse.");
    records.remove_prefix(length);
  }
}

class TarWalk {
 public:
  TarWalk(const lens::Source& tar, Contents& contents, bool is_cut_known)
      : tar_(tar), contents_(contents), is_cut_known_(is_cut_known) {}

  void run() {
    for (;;) {
      const std::uint64_t start = offset_;
      const std::string header = tar_.read_some(start, block_bytes);
      if (header.size() < block_bytes) return report_cut();
      if (is_all_zero(header)) return check_padding();
      try {
        take_entry(header);
      } catch (const lens::Error& error) {
        if (error.status() != LENS_DAMAGED) throw;
        return report_header(start, error.what());
      }
    }
  }

 private:
  void take_entry(const std::string& header) {
    if (!has_its_checksum(header)) throw lens::damaged("does not have its checksum");
    const std::string_view fields = header;
    const char type = header[156];
    const std::optional<std::uint64_t> own_size = number_in(fields.substr(124, 12));
    if (!own_size) throw lens::damaged("has no valid size");
    offset_ += block_bytes;
    if ("xXgLK"sv.find(type) != std::string_view::npos) return take_extension(type, *own_size);

    const Extended extended = std::exchange(extended_, {});
    const std::string prefix = fields.substr(257).starts_with("ustar\0"sv) ? up_to_nul(fields.substr(345, 155)) : "";
    last_name_ = extended.name.value_or((prefix.empty() ? "" : prefix + '/') + up_to_nul(fields.substr(0, 100)));
    const std::string link = extended.link.value_or(up_to_nul(fields.substr(157, 100)));
    contents_.count_entry(last_name_.size() + link.size());
    switch (type) {
      case '1': return contents_.add_hard_link(last_name_, link);
      case '2': return contents_.add_symbolic_link(last_name_, link);
      case '3':
      case '4':
      case '6':
        return contents_.add_unreadable(last_name_, "is a device or a pipe, and no file. Pack the file.", false);
      case '5': return;
      default: break;
    }
    if (type == 'S') pass_sparse_map(header[482] != '\0');
    const lens::Source content = take_data(extended.size.value_or(*own_size));
    if (type == 'S' || extended.is_sparse) {
      contents_.add_unreadable(last_name_, "is stored as a sparse file, which is not read. Pack it without --sparse.",
                               true);
    } else if (type == 'M') {
      contents_.add_unreadable(last_name_, "continues a file from another volume. Unpack the volumes first.", true);
    } else if (type != 'V' && type != 'D' && !last_name_.ends_with('/')) {
      // Readers take any type that they do not know for a file. Those two are a volume's label and a folder's listing.
      contents_.add_file(last_name_, content);
    }
  }

  void take_extension(char type, std::uint64_t size) {
    if (size > max_extended_header_bytes) {
      throw lens::unsupported(tar_.name() + " has an extended tar header above the limit of 1 MiB. Unpack it first.");
    }
    contents_.count_entry(size / 16);
    const std::string text = tar_.read_some(offset_, size);
    pass(size);
    if (text.size() < size) return;
    if (type == 'L') extended_.name = up_to_nul(text);
    if (type == 'K') extended_.link = up_to_nul(text);
    if (type == 'x' || type == 'X') read_pax_records(text, extended_);
    if (type != 'g') return;
    Extended global;
    read_pax_records(text, global);
    if (global.name || global.link || global.size || global.is_sparse)
      throw lens::unsupported(tar_.name() + " gives all of its members one name or size. Pack it again.");
  }

  void pass_sparse_map(bool goes_on) {
    for (; goes_on; offset_ += block_bytes) {
      contents_.count_entry(0);
      const std::string block = tar_.read_some(offset_, block_bytes);
      goes_on = block.size() == block_bytes && block[504] != '\0';
    }
  }

  // As much of it as there is, so that its own format can say which tensors are lost.
  lens::Source take_data(std::uint64_t size) {
    const std::uint64_t start = std::min(offset_, tar_.size());
    pass(size);
    return tar_.slice(start, std::min(size, tar_.size() - start));
  }

  void pass(std::uint64_t size) {
    const std::uint64_t padding = (block_bytes - size % block_bytes) % block_bytes;
    if (size > (lens::unknown >> 2) - std::min(offset_, lens::unknown >> 2)) throw lens::damaged("has no valid size");
    offset_ += size + padding;
  }

  void report_cut() {
    if (is_cut_known_) return;
    const std::string place = offset_ > tar_.size() ? fmt::format("inside '{}'", last_name_) : "without its end mark";
    contents_.report({.rule = lens::rule_id::truncated,
                      .message = fmt::format("the tar archive ends after {} bytes, {}. Any later files are lost",
                                             lens::with_commas(tar_.size()), place),
                      .offset_bytes = in_file(tar_.size()),
                      .key = "tar"});
  }

  // Readers stop at the first block of zeros, so a hole in place of a header would hide all that follows.
  void check_padding() {
    const std::uint64_t rest = tar_.size() - offset_;
    if (rest <= max_padding_bytes && is_all_zero(tar_.read_some(offset_, rest))) return;
    report_header(offset_, fmt::format("is all zeros, although {} more bytes follow", lens::with_commas(rest)));
  }

  void report_header(std::uint64_t start, std::string_view fault) {
    contents_.report({.rule = lens::rule_id::malformed,
                      .message = fmt::format("the tar header at byte {} {}. The files from there on are lost",
                                             lens::with_commas(start), fault),
                      .offset_bytes = in_file(start),
                      .length_bytes = tar_.is_sequential() ? lens::unknown : block_bytes,
                      .key = "tar"});
  }

  [[nodiscard]] std::uint64_t in_file(std::uint64_t offset) const {
    return tar_.is_sequential() ? lens::unknown : offset;
  }

  const lens::Source& tar_;
  Contents& contents_;
  bool is_cut_known_;
  std::uint64_t offset_ = 0;
  Extended extended_;
  std::string last_name_;
};

}  // namespace

void list_tar(const lens::Source& tar, Contents& contents, bool is_cut_known) {
  TarWalk(tar, contents, is_cut_known).run();
}

}  // namespace archive
