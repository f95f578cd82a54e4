#include "tensors.hpp"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>
#include <lens/text.hpp>
#include <map>
#include <set>

#include "lib/file_names/local_path.hpp"
#include "numbers.hpp"

namespace lens::onnx {
namespace {

constexpr std::size_t max_quoted_bytes = 200;

bool stays_inside(std::string_view location) {
  std::string framed = fmt::format("/{}/", location);
  std::ranges::replace(framed, '\\', '/');
  return !framed.starts_with("//") && !framed.ends_with("//") && !framed.ends_with("/./") &&
         framed.find(":/") == framed.npos && framed.find("/../") == framed.npos && framed.find('\0') == framed.npos;
}

// Any bytes pass for external data, so a link would show any file of the machine. In a Hub snapshot, the links of the
// model and of its data lead to one folder. What is no local path has no links.
bool is_linked_outside(const std::filesystem::path& model, const std::filesystem::path& data) {
  std::error_code error;
  const std::string real = std::filesystem::canonical(data, error).string();
  if (error) return false;
  const auto lies_in = [&](const std::filesystem::path& folder) {
    return !error && real.starts_with((folder / "").string());
  };
  return !lies_in(std::filesystem::canonical(std::filesystem::absolute(model).parent_path(), error)) &&
         !lies_in(std::filesystem::canonical(model, error).parent_path());
}

std::uint64_t decimal(const std::string& text, std::uint64_t otherwise) {
  if (text.empty()) return otherwise;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw damaged("its place in the data file is not a number");
  return number;
}

class Tensors {
 public:
  Tensors(const Target& target, Catalog& catalog) : target_(target), catalog_(catalog) {}

  void add(const Stored& tensor) {
    if (tensor.type == string_type) return catalog_.add_left_out(tensor.listed_as, "strings");
    const Type type = type_of(tensor.type);
    TensorSpec spec{.name = tensor.listed_as, .dtype = type.dtype, .shape = tensor.shape, .dtype_name = type.name};
    if (tensor.is_cut) {
      spec.state = LENS_TENSOR_LOST;
      spec.note = target_.name();
    } else if (tensor.is_segment || (type.dtype == 0 && tensor.type != 0)) {
      spec.state = LENS_TENSOR_UNDECODABLE;
      spec.note = tensor.is_segment ? "it is stored in segments" : fmt::format("its type {} is unknown", tensor.type);
    } else {
      try {
        locate(tensor, type, spec);
      } catch (const Error& error) {
        if (error.status() != LENS_DAMAGED) throw;
        lose(spec, {.rule = rule_id::malformed,
                    .message = fmt::format("A tensor cannot be loaded: {}.", error.what()),
                    .file = target_.name()});
      }
    }
    catalog_.add(spec);
  }

  void report() {
    for (const auto& [message, finding] : findings_) catalog_.add(finding);
  }

 private:
  // Tensors that are lost for one reason share a finding.
  void lose(TensorSpec& spec, const Finding& finding) {
    spec.state = LENS_TENSOR_LOST;
    findings_.try_emplace(finding.message, finding).first->second.tensors.push_back(spec.name);
  }

  void locate(const Stored& tensor, const Type& type, TensorSpec& spec) {
    if (type.dtype == 0) throw damaged("it has no type");
    const std::uint64_t bytes = type.raw_bytes(count_of(tensor.shape));
    if (tensor.is_external) return locate_external(tensor, type, bytes, spec);
    const Numbers& numbers = tensor.numbers;
    if (tensor.raw || numbers.runs == 0)
      return place(target_.source(), tensor.raw.value_or(Range{}), type, bytes, spec);
    const bool is_attribute_list = numbers.field == 7 && type.dtype == LENS_F32;
    if (numbers.field != type.field && !is_attribute_list) throw damaged("its values are not of its type");
    if ((type.field == 4 || type.field == 10) && numbers.packed.size() > 0)
      return place(target_.source(), numbers.packed, type, bytes, spec);
    // Each number takes a byte at least, and holds four values at most.
    if (bytes == 0 || count_of(tensor.shape) / 4 > numbers.span.size())
      throw damaged("the number of its values does not fit its shape");
    spec.read = number_reader(target_.source(), tensor, type);
  }

  void locate_external(const Stored& tensor, const Type& type, std::uint64_t bytes, TensorSpec& spec) {
    const std::string quoted = shortened(tensor.location, max_quoted_bytes);
    if (!stays_inside(tensor.location))
      throw damaged(fmt::format("its data file '{}' is not inside the model's folder, and was not read", quoted));
    std::string_view path = tensor.location;
    while (path.starts_with("./")) path.remove_prefix(2);
    if (checked_links_.emplace(path).second &&
        is_linked_outside(file_names::path_of(target_.name()), file_names::path_of(target_.name_of(path)))) {
      throw unsupported(
          fmt::format("{} is a link that leads out of the model's folder, and was not read. Put the file itself there.",
                      target_.name_of(path)));
    }
    const std::optional<Source> file = target_.open(path);
    if (!file) {
      return lose(spec, {.rule = rule_id::missing_shard,
                         .message = fmt::format("The model keeps values in {}, which is absent.", quoted),
                         .advice = "Fetch or copy that file too, and keep it beside the model under this name.",
                         .file = target_.name_of(path)});
    }
    catalog_.add_file(path, LENS_FILE_PART);
    const std::uint64_t offset = decimal(tensor.offset, 0);
    // onnxruntime takes a length of 0 for none.
    const std::uint64_t length = decimal(tensor.length, 0);
    place(*file, {offset, checked_add(offset, length > 0 ? length : bytes)}, type, bytes, spec);
  }

  void place(const Source& file, Range range, const Type& type, std::uint64_t bytes, TensorSpec& spec) {
    if (range.size() != bytes)
      throw damaged(
          fmt::format("it has {}, and its shape needs {}", counted(range.size(), "byte"), with_commas(bytes)));
    if (type.bits == 6) {
      // The last block of three bytes may be short, so the host cannot fetch whole ones.
      if (range.end > file.size()) throw damaged("its data file ends before its values do");
      spec.read = [file, range, type](std::uint64_t first, std::size_t count, void* out) {
        const std::uint64_t bit = first * type.bits;
        const std::string packed = file.read(range.begin + bit / 8, (bit % 8 + count * type.bits + 7) / 8);
        type.unpack(reinterpret_cast<const unsigned char*>(packed.data()), bit % 8, count, out);
      };
      return;
    }
    spec.pieces = {{catalog_.add(Storage{file, range.begin, range.size()})}};
    if (type.bits == 0) return;
    spec.encoding = Encoding{8 / type.bits, 1, [type](const void* blocks, std::size_t count, std::uint64_t, void* out) {
                               type.unpack(static_cast<const unsigned char*>(blocks), 0, count * 8 / type.bits, out);
                             }};
  }

  const Target& target_;
  Catalog& catalog_;
  std::map<std::string, Finding> findings_;
  std::set<std::string> checked_links_;
};

}  // namespace

void add_tensors(const Target& target, const Model& model, Catalog& catalog) {
  Tensors tensors(target, catalog);
  for (const Stored& tensor : model.tensors) tensors.add(tensor);
  tensors.report();
}

}  // namespace lens::onnx
