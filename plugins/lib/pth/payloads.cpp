#include "lib/pth/payloads.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/export.hpp>

#include "lib/pickle/bytes.hpp"
#include "lib/pth/legacy.hpp"
#include "lib/torch/lists.hpp"
#include "lib/torch/opaque.hpp"

namespace pth {
namespace {

constexpr std::size_t max_inner_files = 4096;
// A file is in memory twice while it is copied.
constexpr std::uint64_t max_copied_bytes = 480 << 20;
constexpr std::size_t inner_head_bytes = 64;

// Of torch.save or np.savez, and not compressed, since archives within archives could then multiply without end.
bool is_readable_archive(const lens::Source& file) {
  try {
    const auto members = zip::directory_of(file).value_or(std::vector<zip::Member>());
    const auto is_stored = [](const zip::Member& member) { return member.method == zip::stored; };
    const auto is_known = [](const zip::Member& member) {
      return member.name.ends_with("/data.pkl") || member.name.ends_with(".npy");
    };
    return std::ranges::all_of(members, is_stored) && std::ranges::any_of(members, is_known);
  } catch (const lens::Error& error) {
    if (!pickle::is_about_content(error)) throw;
    return false;
  }
}

}  // namespace

bool Payloads::add_leaf(const Pickle& pickle, const torch::Leaf& leaf) {
  switch (leaf.form) {
    case torch::Form::tensor: break;
    case torch::Form::list: add_list(pickle.source, leaf); break;
    case torch::Form::log: catalog_.add_left_out(leaf.name, "a Python list of logged values or settings"); return false;
    case torch::Form::string: return add_string(pickle, leaf);
    case torch::Form::scattered:
      catalog_.add(lens::TensorSpec{.name = leaf.name,
                                    .state = LENS_TENSOR_UNDECODABLE,
                                    .note = "its objects hold so many lone floats or short strings of data that they "
                                            "could be weights. Save those as arrays"});
  }
  return true;
}

void Payloads::add_list(const lens::Source& source, const torch::Leaf& leaf) {
  lens::throw_if_cancelled();
  const torch::Shape shape = *torch::list_shape(*leaf.node);
  const torch::ListOf content = torch::list_content(*leaf.node, shape);
  const lens::Source values = source.from_memory(torch::pack_list(*leaf.node, shape, content));
  const lens::StorageId storage = catalog_.add(lens::Storage{values, 0, values.size()});
  catalog_.add(lens::TensorSpec{leaf.name, content == torch::ListOf::floats ? LENS_F64 : LENS_I64, shape, {{storage}}});
}

bool Payloads::add_string(const Pickle& pickle, const torch::Leaf& leaf) {
  lens::throw_if_cancelled();
  const auto bytes = pickle::Bytes::of(*leaf.node);
  const pickle::Node& string = bytes ? bytes->string() : *leaf.node;
  Range range{pickle.source, string.offset_bytes(), string.size_bytes(), bytes && string.is(pickle::Kind::text)};
  if (string.is_loaded()) {
    const lens::Source copy = pickle.source.from_memory(bytes ? *bytes->loaded() : std::string(string.text()));
    range = {copy, 0, copy.size()};
  }
  const std::optional<bool> holds_weights = bytes ? add_file(leaf.name, range) : std::nullopt;
  return holds_weights ? *holds_weights : add_opaque(leaf.name, leaf.topic, range);
}

bool Payloads::add_member(const std::string& name, const lens::Source& content) {
  const Range range{content, 0, content.size()};
  const std::optional<bool> from_file = add_file(name, range);
  const bool holds_weights = from_file ? *from_file : add_opaque(name, torch::topic_of(name), range);
  content.rest();
  return holds_weights;
}

void Payloads::add_rest(const lens::Source& source, std::uint64_t offset, std::string_view member) {
  if (offset >= source.size() || source.size() == lens::unknown) return;
  const std::string name = member.empty() ? fmt::format("{} bytes from byte {} on", source.size() - offset, offset)
                                          : fmt::format("the last {} bytes of {}", source.size() - offset, member);
  if (!add_opaque(name, torch::Topic::unknown, {source, offset, source.size() - offset})) {
    catalog_.add_left_out(name, "they follow the saved data, and loaders ignore them");
  }
  source.rest();
}

// Hands a saved file to its format, and tells whether it holds weights. Nothing if it is none that can be read.
std::optional<bool> Payloads::add_file(const std::string& name, const Range& range) {
  std::string head =
      range.source.read(range.offset_bytes, std::min<std::uint64_t>(range.length_bytes, inner_head_bytes));
  if (range.is_latin1) head = pickle::from_latin1(head);
  if (!torch::begins_like_a_file(head)) return std::nullopt;

  const bool is_copied = range.is_latin1 || range.source.is_sequential();
  if (file_count_ == max_inner_files || (is_copied && range.length_bytes > max_copied_bytes - copied_bytes_)) {
    catalog_.add(lens::TensorSpec{.name = name,
                                  .state = LENS_TENSOR_UNDECODABLE,
                                  .note = "the files inside this one are above the limit of 4,096, or of 480 MiB where "
                                          "they are encoded. Save each on its own"});
    return true;
  }
  ++file_count_;
  copied_bytes_ += is_copied ? range.length_bytes : 0;
  const auto copy = [&] {
    std::string content = range.source.read(range.offset_bytes, range.length_bytes);
    if (range.is_latin1) content = pickle::from_latin1(std::exchange(content, {}));
    return range.source.from_memory(content);
  };
  const lens::Source file = is_copied ? copy() : range.source.slice(range.offset_bytes, range.length_bytes);
  if (head.starts_with(zip::local_signature) && !is_readable_archive(file)) return std::nullopt;
  // Any bytes can begin like a pickle by chance, and that is no damage.
  if (head.starts_with('\x80') && !has_legacy_magic(head) && head[8] != '{' && file.read(file.size() - 1, 1) != ".") {
    return std::nullopt;
  }

  const lens::Part part = catalog_.open_nested(file);
  const bool has_tensors = !part.tensor_names().empty();
  catalog_.adopt(part, name + '.');
  return has_tensors && !part.is_side();
}

bool Payloads::add_opaque(const std::string& name, torch::Topic topic, const Range& range) {
  const std::string start =
      range.source.read(range.offset_bytes, std::min<std::uint64_t>(range.length_bytes, torch::sample_bytes));
  if (!torch::Opaque{name, topic, range.length_bytes, start}.could_hold_weights()) return false;
  catalog_.add(unread_bytes(name, range.length_bytes));
  return true;
}

lens::TensorSpec unread_bytes(const std::string& name, std::uint64_t size_bytes) {
  return {.name = name,
          .dtype = LENS_U8,
          .shape = {size_bytes},
          .state = LENS_TENSOR_UNDECODABLE,
          .note = "it is bytes or text in a form that only its own library reads, and could hold weights"};
}

}  // namespace pth
