// Explains files that hold no tensors: what a failed download leaves, and formats that no plugin reads.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <lens/sdk/format.hpp>

#include "foreign.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/pickle/start.hpp"
#include "text.hpp"

namespace not_a_checkpoint {
namespace {

// Above any guess from a name, and below any signature.
constexpr std::uint32_t match_failed_download = (LENS_MATCH_POSSIBLE + LENS_MATCH_LIKELY) / 2;

constexpr std::size_t window_bytes = 64 << 10;
constexpr std::uint64_t window_count = 16;

bool is_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

// A large file is sampled from end to end: the verdict is an error either way.
std::optional<std::string> describe_zeros(const lens::Source& source) {
  const std::uint64_t size = source.size();
  const bool is_sampled = size > window_count * window_bytes;
  const std::uint64_t step = is_sampled ? (size - window_bytes) / (window_count - 1) : window_bytes;
  for (std::uint64_t i = 0; i < window_count; ++i) {
    const std::uint64_t offset = is_sampled && i + 1 == window_count ? size - window_bytes : i * step;
    if (!is_zero(source.read_some(offset, window_bytes))) return std::nullopt;
  }
  if (!is_sampled) return fmt::format("The file is {} bytes of zeros.", size);
  return fmt::format("The file of {} bytes holds only zeros at its start, its end and {} places between.", size,
                     window_count - 2);
}

std::optional<Text> text_of(const lens::Target& target) {
  // Protocol 0, the default of Python 2, is printable and yet may hold weights.
  if (pickle::begins_without_protocol(target.head())) return std::nullopt;
  // No text begins as a msgpack map does, but such a map can begin with much text.
  if (!target.head().empty() && (target.head().front() & 0xF0) == 0x80) return std::nullopt;
  const std::optional<Text> text = identify_text(target.head());
  if (!text || text->kind != Text::Kind::web_page) return text;
  // A page's title can follow a long script.
  const std::optional<Text> longer = identify_text(target.source().read_some(0, window_count * window_bytes));
  return longer ? longer : text;
}

bool is_pickle_with_crlf(std::string_view head) {
  if (head.find("\r\n") == head.npos || pickle::begins_without_protocol(head)) return false;
  std::string converted(head);
  std::erase(converted, '\r');
  return pickle::begins_without_protocol(converted);
}

bool stands_for_a_checkpoint(const Text& text, const lens::Target& target) {
  if (text.kind == Text::Kind::lfs_pointer) return true;
  // An index is text itself, and its own reader can say better what is wrong with it.
  if (file_names::is_index(target.file_name(), target.file_types()))
    return text.kind == Text::Kind::web_page || !text.says.empty();
  return file_names::promises_checkpoint(target.file_name(), target.file_types());
}

std::optional<lens::Finding> diagnose(const lens::Target& target) {
  const lens::Source source = target.source();
  const auto finding = [&](const char* rule, std::string message, const char* advice) {
    return lens::Finding{rule, std::move(message), advice, {}, source.name(), 0, source.size()};
  };
  if (target.head().empty()) {
    return finding(lens::rule_id::empty_file, "The file is empty.",
                   "Check the free disk space, then download, copy or save it again.");
  }
  if (is_zero(target.head())) {
    const auto message = describe_zeros(source);
    if (!message) return std::nullopt;
    return finding(lens::rule_id::not_a_checkpoint, *message,
                   "Its space was reserved but never filled. Download or save it again.");
  }
  if (is_pickle_with_crlf(target.head())) {
    return finding(
        lens::rule_id::malformed, "The file is a text pickle whose line ends became CR LF, which Python 3 refuses.",
        "Git or a text-mode copy changed it. Convert them back to LF, and mark *.pkl as binary in .gitattributes.");
  }
  const std::optional<Text> text = text_of(target);
  if (!text || !stands_for_a_checkpoint(*text, target)) return std::nullopt;
  const std::string says = text->says.empty() ? "" : fmt::format(" It says: \"{}\"", text->says);
  return finding(lens::rule_id::not_a_checkpoint, fmt::format("The file is {}, not a checkpoint.{}", text->what, says),
                 text->kind == Text::Kind::lfs_pointer
                     ? "Run 'git lfs install' and 'git lfs pull' in the repository, or download the file itself."
                     : "A download probably saved the server's answer. Check the address and your access, and "
                       "download it again.");
}

std::optional<std::string> refusal(const lens::Target& target) {
  if (const auto text = text_of(target)) {
    return fmt::format("{} is {}, not a checkpoint. Name a weight file, a shard index or a model's folder.",
                       target.name(), text->what);
  }
  const auto foreign = identify_foreign(target);
  if (!foreign) return std::nullopt;
  return fmt::format("{} is {}, which no loaded plugin reads. {}", target.name(), foreign->what, foreign->remedy);
}

struct NotACheckpoint {
  static constexpr const char* id = lens::rule_id::not_a_checkpoint;
  static constexpr const char* description = "An empty file, a Git LFS pointer, an error page, or a foreign format";
  static constexpr std::uint32_t flags = LENS_FORMAT_AUXILIARY;
  static constexpr const auto& file_types = unread_types;

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    if (diagnose(target)) return match_failed_download;
    return refusal(target) ? LENS_MATCH_LAST_RESORT : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    if (const auto finding = diagnose(target)) return catalog.add(*finding);
    throw lens::unsupported(refusal(target).value_or(
        target.name() + " is none of the things that this plugin explains. Leave out --format."));
  }
};

}  // namespace
}  // namespace not_a_checkpoint

LENS_PLUGIN(lens::rule_id::not_a_checkpoint, "Explains files that are not checkpoints",
            lens::format<not_a_checkpoint::NotACheckpoint>())
