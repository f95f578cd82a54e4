#include "formats/numpy/members.hpp"

#include <fmt/core.h>

#include <lens/sdk/export.hpp>

namespace npy {
namespace {

constexpr std::size_t search_step_bytes = 256 << 10;
constexpr std::uint64_t max_remote_search_bytes = 64 << 20;
constexpr std::size_t max_candidates = 4096;
// Each may read to the end of the file, in search of its descriptor.
constexpr std::size_t max_broken_members = 4;

class Walk {
 public:
  explicit Walk(const lens::Source& file) : file_(file) {}

  Members run() {
    Members members;
    for (std::uint64_t offset = 0; offset < file_.size() && members.broken.size() < max_broken_members;) {
      lens::throw_if_cancelled();
      std::optional<zip::Member> member = zip::read_local_header(file_, offset);
      if (!member && file_.read_some(offset, 4) == zip::directory_signature) break;
      if (!member) member = search(offset);
      if (!member) break;
      // The writer goes back to fill in the sizes, so a save that was killed leaves them zero.
      if (zip::read_to_end(file_, *member) && (member->size_bytes > 0 || !is_array(*member))) {
        offset = member->end_offset;
        members.whole.push_back(std::move(*member));
      } else {
        offset = member->stored_bytes == 0 ? member->data_offset : file_.size();
        members.broken.push_back(std::move(*member));
      }
    }
    return members;
  }

 private:
  // The next header of an array, beyond a gap.
  std::optional<zip::Member> search(std::uint64_t offset) {
    for (; offset < file_.size(); offset += search_step_bytes) {
      lens::throw_if_cancelled();
      if (file_.is_remote() && (searched_bytes_ += search_step_bytes) > max_remote_search_bytes) break;
      const std::string window = file_.read_some(offset, search_step_bytes + zip::local_signature.size());
      for (std::size_t at = window.find(zip::local_signature); at < search_step_bytes;
           at = window.find(zip::local_signature, at + 1)) {
        if (++candidates_ > max_candidates) return std::nullopt;
        if (auto member = zip::read_local_header(file_, offset + at); member && is_array(*member)) return member;
      }
    }
    return std::nullopt;
  }

  lens::Source file_;
  std::uint64_t searched_bytes_ = 0;
  std::size_t candidates_ = 0;
};

std::string place_of_break(const lens::Source& file, const Members& members, std::uint64_t whole_bytes) {
  if (!members.broken.empty()) return fmt::format("in '{}'", members.broken.front().name);
  if (file.read_some(whole_bytes, 4) == zip::directory_signature) return "in its ZIP directory, after all of the data";
  return fmt::format("after {} whole ZIP members", members.whole.size());
}

// `fault` is empty if there is no directory at all.
Members salvage(const lens::Source& file, const std::string& fault) {
  Members members = Walk(file).run();
  std::uint64_t whole_bytes = 0;
  for (const zip::Member& member : members.whole) {
    if (member.header_offset == whole_bytes) whole_bytes = member.end_offset;
  }
  members.damage = {
      .rule = fault.empty() ? lens::rule_id::truncated : lens::rule_id::malformed,
      .message = fmt::format("{}. {} members were found by their own headers.", fault, members.whole.size()),
      .file = file.name(),
      .offset_bytes = whole_bytes,
      .length_bytes = file.size() - whole_bytes};
  if (!fault.empty()) return members;
  members.damage->message = fmt::format(
      "the file breaks off {}: it has {} bytes, is whole up to byte {}, and lacks the end record that np.load needs. "
      "The names of any later arrays are lost with it.{}",
      place_of_break(file, members, whole_bytes), file.size(), whole_bytes,
      zip::ends_in_zeros(file) ? " Its tail is zeros, as in a file that was reserved and never filled." : "");
  return members;
}

}  // namespace

Members read_members(const lens::Source& file) {
  const std::optional<zip::End> end = zip::find_end(file);
  if (!end) return salvage(file, "");
  if (auto restarted = zip::find_restarted(file, *end)) return {std::move(restarted->members), {}, restarted->finding};
  try {
    return {zip::read_directory(file, *end)};
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    return salvage(file, error.what());
  }
}

}  // namespace npy
