#include "formats/flax/tree.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <unordered_map>

#include <lens/text.hpp>

#include "formats/flax/arrays.hpp"
#include "lib/encoding/encoding.hpp"

namespace flax {
namespace {

using msgpack::Type;
using msgpack::Value;

constexpr std::size_t max_depth = 256;
constexpr std::uint64_t max_values = 50'000'000;
constexpr std::size_t max_name_bytes = 4096;
constexpr std::uint64_t max_total_name_bytes = 256 << 20;
constexpr std::uint64_t max_chunks = 65'536;
// More than this, outside of any array, could be weights. Less is settings, a log or the state of a generator.
constexpr std::uint64_t max_loose_floats = 16'384;
constexpr std::uint64_t max_loose_bytes = 16 << 10;
constexpr std::string_view chunked_mark = "__msgpack_chunked_array__";
// What Orbax leaves for an array that it stores in a folder beside the file.
constexpr std::string_view placeholder = "PLACEHOLDER://";

class Tree {
 public:
  Tree(const lens::Source& file, lens::Catalog& catalog) : file_(file), catalog_(catalog), reader_(file) {}

  void describe() {
    lens::Finding finding{.rule = lens::rule_id::malformed, .message = "", .file = file_.name()};
    try {
      visit(next(), 0);
      if (reader_.position() == file_.size()) return;
      finding.message = fmt::format("{} bytes follow the saved tree, and Flax refuses such a file",
                                    lens::with_commas(file_.size() - reader_.position()));
      finding.offset_bytes = reader_.position();
    } catch (const msgpack::EndsEarly&) {
      finding.rule = lens::rule_id::truncated;
      finding.message =
          fmt::format("the file ends after {} bytes, inside its tree. Any later arrays are lost with their names",
                      lens::with_commas(file_.size()));
      finding.offset_bytes = file_.size();
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      finding.message = fmt::format("at '{}', {}. Any later arrays are lost with their names", name(), error.what());
      finding.offset_bytes = value_offset_;
    }
    catalog_.add(finding);
  }

 private:
  Value next() {
    if (++value_count_ > max_values)
      throw lens::unsupported("it has more than the limit of 50,000,000 values. Save its numbers as arrays.");
    value_offset_ = reader_.position();
    return reader_.next();
  }

  void visit(const Value& value, std::size_t depth) {
    if (depth > max_depth) throw lens::unsupported("its tree is deeper than the limit of 256. Save a flatter one.");
    if (is_array(value)) return add_array(value);
    switch (value.type) {
      case Type::map:
      case Type::list: return visit_members(value, depth);
      case Type::integer: return add_progress(std::to_string(value.number));
      case Type::real: return add_real(value.real);
      case Type::text: return pass_text(value.number);
      case Type::bytes:
      case Type::extension: return pass_opaque(value);
      default: return;
    }
  }

  void visit_members(const Value& container, std::size_t depth) {
    const std::size_t own_bytes = path_.size();
    if (container.number == 0 && path_ == "params") {
      catalog_.add(lens::Finding{.rule = lens::rule_id::no_tensors,
                                 .message = "its 'params' are empty, so it holds no model",
                                 .file = file_.name()});
    }
    for (std::uint64_t i = 0; i < container.number; ++i) {
      const std::string key = container.type == Type::map ? read_key() : std::to_string(i);
      if (i == 0 && key == chunked_mark) return add_chunked(container.number);
      path_.append(depth > 0 ? "." : "").append(key);
      if (path_.size() > max_name_bytes) throw long_name();
      visit(next(), depth + 1);
      path_.resize(own_bytes);
    }
  }

  std::string read_key() {
    const Value key = next();
    if (key.type == Type::integer) return std::to_string(key.number);  // NNX numbers the layers of a list so
    if (key.type != Type::text && key.type != Type::bytes) throw lens::damaged("a key is not text");
    // Only a key that is all there can be too long.
    if (key.number > max_name_bytes) reader_.skip(key.number);
    if (key.number > max_name_bytes) throw long_name();
    std::string text(reader_.take(key.number));
    for (auto at = text.begin(); key.type == Type::text && at != text.end();) {
      if (!boost::nowide::utf::is_valid_codepoint(encoding::Utf8::decode(at, text.end())))
        throw lens::damaged("a key is not UTF-8");
    }
    return text;
  }

  static lens::Error long_name() {
    return lens::unsupported("a name in it is above the limit of 4096 bytes. Save it with shorter keys.");
  }

  void add_array(const Value& value) {
    const Array array = read_array(reader_, value);
    add(tensor_of(array.shape, {&array, 1}, file_, catalog_));
    const lens_dtype dtype = array.type.dtype;
    if (!array.shape.empty() || (dtype != LENS_I32 && dtype != LENS_U32 && dtype != LENS_I64))
      return reader_.skip(array.length_bytes);
    std::uint64_t count = 0;
    reader_.take(array.length_bytes).copy(reinterpret_cast<char*>(&count), sizeof count);
    if (count >> (8 * array.length_bytes - 1) == 0) add_progress(std::to_string(count));
  }

  // Its entries are the mark, "shape" and "chunks". The last two are maps with the keys "0", "1", ...
  void add_chunked(std::uint64_t entry_count) {
    const auto require = [](bool holds) {
      if (!holds) throw lens::damaged("a chunked array is not a mark, a shape and numbered chunks");
    };
    require(entry_count == 3 && next().type == Type::boolean);
    std::map<std::string, std::uint64_t> sizes;
    std::map<std::string, Array> arrays;
    for (int entry = 0; entry < 2; ++entry) {
      const std::string key = read_key();
      const Value numbered = next();
      require(numbered.type == Type::map && numbered.number <= (key == "shape" ? LENS_MAX_RANK : max_chunks));
      for (std::uint64_t i = 0; i < numbered.number; ++i) {
        const std::string number = read_key();
        const Value value = next();
        require(key == "shape" ? value.type == Type::integer : key == "chunks" && is_array(value));
        if (key == "shape") sizes[number] = value.number;
        if (key == "chunks") reader_.skip((arrays[number] = read_array(reader_, value)).length_bytes);
      }
    }
    const auto in_order = [&]<class Item>(const std::map<std::string, Item>& numbered) {
      std::vector<Item> items;
      for (std::size_t i = 0; i < numbered.size(); ++i) {
        require(numbered.contains(std::to_string(i)));
        items.push_back(numbered.at(std::to_string(i)));
      }
      return items;
    };
    require(!arrays.empty());
    add(tensor_of(in_order(sizes), in_order(arrays), file_, catalog_));
  }

  void add_real(double value) {
    add_progress(std::isfinite(value) ? fmt::format("{}", value) : fmt::format("\"{}\"", value));
    const bool is_in_kernel = path_.starts_with("kernel.") || path_.find(".kernel.") != std::string::npos;
    if (is_in_kernel && !std::exchange(has_loose_kernel_, true))
      add_unread("a kernel is stored as lists of floats. Save it as an array");
    if (++loose_floats_ == max_loose_floats)
      add_unread("the file holds many floats outside of arrays, which could be weights. Save them as arrays");
  }

  void pass_text(std::uint64_t length) {
    const std::size_t start_bytes = std::min<std::uint64_t>(length, placeholder.size());
    if (reader_.take(start_bytes) == placeholder) add_unread("Orbax stores it beside this file. Name their folder");
    reader_.skip(length - start_bytes);
  }

  void pass_opaque(const Value& value) {
    reader_.skip(value.number);
    if (value.type == Type::extension) {
      if (value.extension != msgpack::complex_extension)
        add_unread(fmt::format("it is the msgpack extension {}, which Flax does not write", value.extension));
      return;
    }
    const std::uint64_t before = std::exchange(loose_bytes_, loose_bytes_ + value.number);
    if (value.number > max_loose_bytes || (before <= max_loose_bytes && loose_bytes_ > max_loose_bytes))
      add_unread("it is bytes in a form that only its own library reads, and could hold weights");
  }

  // Only the first of each, and only near the root: "step", or "state.step".
  void add_progress(const std::string& json) {
    const std::size_t dot = path_.find('.');
    const std::string key = path_.substr(dot + 1);
    if (!lens::has_word("step global_step epoch loss", key) || !progress_.emplace(key, json).second) return;
    catalog_.add_fact(path_, json);
  }

  void add_unread(std::string note) { add({.name = "", .state = LENS_TENSOR_UNDECODABLE, .note = std::move(note)}); }

  [[nodiscard]] std::string name() const { return path_.empty() ? "tensor" : path_; }

  // Keys may hold dots, so two paths can have one name.
  void add(lens::TensorSpec spec) {
    spec.name = name();
    if ((name_bytes_ += spec.name.size()) > max_total_name_bytes)
      throw lens::unsupported("the arrays' names are above the limit of 256 MiB. Save them in several files.");
    std::size_t& uses = uses_of_name_[spec.name];
    while (uses++ > 0 && !uses_of_name_.emplace(spec.name = fmt::format("{}#{}", name(), uses), 1).second) {
    }
    catalog_.add(spec);
  }

  const lens::Source& file_;
  lens::Catalog& catalog_;
  msgpack::Reader reader_;
  std::string path_;
  std::unordered_map<std::string, std::size_t> uses_of_name_;
  std::map<std::string, std::string> progress_;
  std::uint64_t value_offset_ = 0;
  std::uint64_t value_count_ = 0;
  std::uint64_t name_bytes_ = 0;
  std::uint64_t loose_floats_ = 0;
  std::uint64_t loose_bytes_ = 0;
  bool has_loose_kernel_ = false;
};

}  // namespace

void describe_tree(const lens::Source& file, lens::Catalog& catalog) { Tree(file, catalog).describe(); }

}  // namespace flax
