#include "verify/manifest_file.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "catalog/limits.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::string_view format_name = "lens-manifest";
constexpr int format_version = 1;

using Document = nlohmann::json;

std::string line_of(const Document& value) {
  return value.dump(-1, ' ', true, Document::error_handler_t::replace) + '\n';
}

// Deep nesting would overflow the stack of whatever copied the value.
Document parsed_line(std::string_view line) {
  return Document::parse(line, [](int depth, Document::parse_event_t, Document&) { return depth <= 4; });
}

// The library would cast -1 or 2.5 without a word.
std::uint64_t count_of(const Document& value) { return value.get_ref<const Document::number_unsigned_t&>(); }

Shape shape_of(const Document& value) {
  Shape shape;
  for (const Document& size : value.get_ref<const Document::array_t&>()) shape.push_back(count_of(size));
  return shape;
}

bool is_header(std::string_view line) {
  return line.starts_with('{') && line.find(fmt::format("\"{}\"", format_name)) != std::string_view::npos;
}

ManifestFile::Entry parsed_entry(const Document& stored, const std::vector<Metric>& metrics) {
  ManifestFile::Entry entry{stored.at("name"),
                            stored.at("dtype"),
                            shape_of(stored.at("shape")),
                            stored.at("hash").is_null() ? "" : stored.at("hash").get<std::string>(),
                            stored.value("alias_of", ""),
                            stored.at("bucket")};
  for (const Metric& metric : metrics) {
    const auto value = stored.at("metrics").find(metric.name);
    entry.metrics.push_back(value != stored.at("metrics").end() && value->is_number() ? value->get<double>() : NAN);
  }
  if (const auto start = stored.find("start"); start != stored.end())
    entry.start = {count_of(start->at(0)), count_of(start->at(1)), count_of(start->at(2))};
  return entry;
}

ManifestFile::Bytes parsed_bytes(const Document& stored, std::uint64_t size) {
  ManifestFile::Bytes bytes{{}, stored.at("crc64")};
  std::uint64_t end = 0;
  for (const Document& range : stored.at("ranges")) {
    const auto [offset, length] = bytes.ranges.emplace_back(count_of(range.at(0)), count_of(range.at(1)));
    if (offset < end || offset > size || length > size - offset)
      throw damaged("its ranges overlap, or lie outside their file");
    end = offset + length;
  }
  return bytes;
}

ManifestFile::File parsed_file(const Document& stored) {
  const std::uint64_t size = count_of(stored.at("size"));
  return {stored.at("file"), size, parsed_bytes(stored.at("headers"), size), parsed_bytes(stored.at("gaps"), size)};
}

Document document_of(const ManifestFile::Bytes& bytes) { return {{"ranges", bytes.ranges}, {"crc64", bytes.checksum}}; }

}  // namespace

bool is_manifest(const std::string& path) {
  bool is_one = false;
  try {
    read_zstd_lines(reader_of(path), [&](std::string_view line) {
      is_one = is_header(line);
      return false;
    });
  } catch (const Error&) {
    // Then it is something else.
  }
  return is_one;
}

std::string ManifestFile::stored_name(const std::string& name) { return is_utf8(name) ? name : escaped(name); }

ManifestFile::Entry ManifestFile::entry_of(const Tensor& tensor, const std::vector<Tensor>& all) {
  return {stored_name(tensor.name),
          std::string(tensor.dtype_name),
          tensor.shape,
          *tensor.hash,
          tensor.is_alias() ? stored_name(all[tensor.alias_of].name) : "",
          std::string(tensor.bucket)};
}

ManifestFile ManifestFile::read(const ReadNext& read_next, const std::vector<Metric>& metrics) {
  ManifestFile content;
  std::size_t line_count = 0, tensor_count = 0, file_count = 0;
  const auto read_header = [&](std::string_view line) {
    if (!is_header(line)) throw damaged("it does not begin like one");
    const Document header = parsed_line(line);
    if (header.at("version") != format_version)
      throw unsupported(fmt::format("is a manifest of a later version than {}. Upgrade lens.", format_version));
    content.is_whole = header.value("whole", false);
    tensor_count = count_of(header.at("tensor_count"));
    file_count = header.contains("file_count") ? count_of(header.at("file_count")) : 0;
    if (std::max(tensor_count, file_count) > limits::tensors)
      throw damaged(fmt::format("it declares more than the limit of {} tensors", with_commas(limits::tensors)));
  };
  try {
    read_zstd_lines(read_next, [&](std::string_view line) {
      if (++line_count == 1) {
        read_header(line);
      } else if (content.entries.size() < tensor_count || file_count == 0) {
        const Entry& entry = content.entries.emplace_back(parsed_entry(parsed_line(line), metrics));
        if (entry.start && entry.start->file >= file_count) throw damaged("a tensor lies in a file that it lacks");
      } else {
        content.files.push_back(parsed_file(parsed_line(line)));
      }
      return line_count <= 1 + tensor_count + file_count;
    });
  } catch (const Document::exception&) {
    throw damaged(fmt::format("its line {} is not a valid entry", line_count));
  }
  if (line_count != 1 + tensor_count + file_count) throw damaged("it has another number of tensors than it declares");
  return content;
}

void ManifestFile::write(Output& out, const std::vector<Metric>& metrics) const {
  ZstdWriter zstd(out);
  Document header{
      {"format", format_name}, {"version", format_version}, {"tensor_count", entries.size()}, {"whole", is_whole}};
  if (!files.empty()) header["file_count"] = files.size();
  zstd.write(line_of(header));
  for (const Entry& entry : entries) {
    Document line{{"name", entry.name},
                  {"dtype", entry.dtype},
                  {"shape", entry.shape},
                  {"bucket", entry.bucket},
                  {"hash", entry.hash.empty() ? Document() : Document(entry.hash)},
                  {"metrics", Document::object()}};
    if (!entry.alias_of.empty()) line["alias_of"] = entry.alias_of;
    if (entry.start) line["start"] = {entry.start->file, entry.start->offset, entry.start->piece_count};
    for (std::size_t i = 0; i < entry.metrics.size(); ++i) {
      if (!metrics[i].has(LENS_METRIC_DERIVED)) line["metrics"][metrics[i].name] = entry.metrics[i];
    }
    zstd.write(line_of(line));
  }
  for (const File& file : files)
    zstd.write(line_of({{"file", file.path},
                        {"size", file.size},
                        {"headers", document_of(file.headers)},
                        {"gaps", document_of(file.gaps)}}));
  zstd.finish();
}

}  // namespace lens::core
