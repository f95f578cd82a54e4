#include "verify/manifest.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "catalog/limits.hpp"
#include "catalog/open_files.hpp"
#include "support/text.hpp"
#include "verify/zstd_lines.hpp"

namespace lens::core {
namespace {

constexpr std::string_view format_name = "lens-manifest";
constexpr int format_version = 1;

using Document = nlohmann::json;

std::string line_of(const Document& value) {
  return value.dump(-1, ' ', true, Document::error_handler_t::replace) + '\n';
}

// JSON holds only UTF-8, so other names are stored, and looked up, escaped.
std::string stored_name(const std::string& name) { return is_utf8(name) ? name : escaped(name); }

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

std::string_view method_of(std::string_view hash) { return hash.substr(0, hash.find(':')); }

// Null for values that a format had to put together, such as a pickled list.
const FileSource* file_holding(const Tensor& tensor) {
  return tensor.pieces.empty() ? nullptr : tensor.pieces.front().storage->declared().in_file().file;
}

bool is_header(std::string_view line) {
  return line.starts_with('{') && line.find(fmt::format("\"{}\"", format_name)) != std::string_view::npos;
}

}  // namespace

bool is_manifest(const std::string& path) {
  bool is_one = false;
  try {
    read_zstd_lines(path, [&](std::string_view line) {
      is_one = is_header(line);
      return false;
    });
  } catch (const Error&) {
    // Then it is something else.
  }
  return is_one;
}

void write_manifest(const Report& report, Output& out) {
  const Checkpoint& checkpoint = report.checkpoints.front();
  const std::vector<Metric>& metrics = report.tensor_metrics;
  std::vector<const Tensor*> sorted;
  for (const Tensor& tensor : checkpoint.tensors) sorted.push_back(&tensor);
  std::ranges::stable_sort(sorted, {}, &Tensor::name);
  ZstdWriter zstd(out);
  zstd.write(line_of(
      {{"format", format_name}, {"version", format_version}, {"tensor_count", sorted.size()}, {"whole", true}}));
  for (const Tensor* tensor : sorted) {
    Document entry{{"name", stored_name(tensor->name)},
                   {"dtype", tensor->dtype_name},
                   {"shape", tensor->shape},
                   {"bucket", tensor->bucket},
                   {"hash", tensor->hash.empty() ? Document() : Document(tensor->hash)},
                   {"metrics", Document::object()}};
    if (tensor->is_alias()) entry["alias_of"] = stored_name(checkpoint.tensors[tensor->alias_of].name);
    for (std::size_t i = 0; i < tensor->metrics.size(); ++i) {
      if (!metrics[i].has(LENS_METRIC_DERIVED)) entry["metrics"][metrics[i].name] = tensor->metrics[i];
    }
    zstd.write(line_of(entry));
  }
  zstd.finish();
}

Manifest::Manifest(std::string path, const std::vector<Metric>& metrics) : path_(std::move(path)), metrics_(metrics) {
  std::optional<std::size_t> promised;
  const auto read_header = [&](std::string_view line) {
    if (!is_header(line)) throw damaged("it does not begin like one");
    const Document header = parsed_line(line);
    if (header.at("version") != format_version) {
      throw usage_error(
          fmt::format("{} is a manifest of a later version than {}. Upgrade lens.", path_, format_version));
    }
    is_whole_ = header.value("whole", false);
    promised = count_of(header.at("tensor_count"));
    if (*promised > limits::tensors)
      throw damaged(fmt::format("it declares more than the limit of {} tensors", with_commas(limits::tensors)));
  };
  std::string problem;
  try {
    read_zstd_lines(path_, [&](std::string_view line) {
      promised ? add_entry(line) : read_header(line);
      return entries_.size() <= *promised;
    });
    if (promised != entries_.size()) problem = "it has another number of tensors than it declares";
  } catch (const Document::exception&) {
    problem = fmt::format("its line {} is not a valid entry", entries_.size() + (promised ? 2 : 1));
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    problem = error.what();
  }
  if (problem.empty()) return;
  throw usage_error(
      fmt::format("{} is not a manifest, or is damaged: {}. Write it again with --save-manifest from a good "
                  "copy of the checkpoint.",
                  path_, problem));
}

void Manifest::add_entry(std::string_view line) {
  const Document stored = parsed_line(line);
  Entry entry{stored.at("name"),
              stored.at("dtype"),
              shape_of(stored.at("shape")),
              stored.at("hash").is_null() ? "" : stored.at("hash").get<std::string>(),
              stored.value("alias_of", ""),
              stored.at("bucket"),
              {}};
  for (const Metric& metric : metrics_) {
    const auto value = stored.at("metrics").find(metric.name);
    entry.metrics.push_back(value != stored.at("metrics").end() && value->is_number() ? value->get<double>() : NAN);
  }
  position_by_name_.emplace(entry.name, entries_.size());
  entries_.push_back(std::move(entry));
}

const Manifest::Entry* Manifest::find(const std::string& name) const {
  const auto found = position_by_name_.find(stored_name(name));
  return found == position_by_name_.end() ? nullptr : &entries_[found->second];
}

// The metric that moved most says whether a bit flipped or the whole tensor is another.
std::string Manifest::change_of(const Tensor& tensor, const Entry& entry) const {
  if (tensor.state == TensorState::placeholder) return "is now a placeholder without data";
  if (tensor.dtype_name != entry.dtype || tensor.shape != entry.shape) {
    return fmt::format("was {} {} and is now {} {}", entry.dtype, bracketed(entry.shape), tensor.dtype_name,
                       bracketed(tensor.shape));
  }
  double largest_change = 1e-3;
  std::string change = "has nearly the same statistics as before, so little in it has changed, or only the order";
  for (std::size_t i = 0; i < tensor.metrics.size(); ++i) {
    const double before = entry.metrics[i];
    const double now = tensor.metrics[i];
    const double relative = std::abs(now - before) / std::max(std::abs(now), std::abs(before));
    if (metrics_[i].has(LENS_METRIC_INDEX) || !(relative > largest_change)) continue;
    largest_change = relative;
    change =
        fmt::format("had a {} of {}, which is now {}", metrics_[i].name, rounded_number(before), rounded_number(now));
  }
  return change;
}

void Manifest::report_changed(Checkpoint& checkpoint) const {
  std::set<std::string> proven_by_format;
  for (const Finding& finding : checkpoint.findings) {
    if (finding.rule == rule_id::checksum_mismatch)
      proven_by_format.insert(finding.tensors.begin(), finding.tensors.end());
  }
  Finding changed{.rule = rule_id::checksum_mismatch,
                  .message = "",
                  .advice = "Restore the checkpoint from a good copy. If it was meant to change, save a new manifest.",
                  .key = "manifest"};
  std::vector<std::string> unverified;
  std::uint64_t proven_bytes = 0;
  for (const Tensor& tensor : checkpoint.tensors) {
    const Entry* entry = find(tensor.name);
    if (entry == nullptr || proven_by_format.contains(tensor.name)) continue;
    const bool has_lost_its_data = tensor.selected && tensor.state == TensorState::placeholder && !entry->hash.empty();
    if (tensor.state != TensorState::read && !has_lost_its_data) continue;
    const bool has_same_form = !has_lost_its_data && tensor.dtype_name == entry->dtype && tensor.shape == entry->shape;
    if (has_same_form && (entry->hash.empty() || method_of(entry->hash) != method_of(tensor.hash))) {
      unverified.push_back(tensor.name);
    } else if (has_same_form && tensor.hash == entry->hash) {
      proven_bytes += tensor.is_alias() ? 0 : tensor.stored_bytes();
    } else {
      if (changed.tensors.empty()) {
        changed.message = fmt::format("not what {} recorded: {} {}", path_, tensor.name, change_of(tensor, *entry));
        changed.file = locate_element(tensor, 0).file;
      }
      if (changed.file != locate_element(tensor, 0).file) changed.file.clear();
      changed.tensors.push_back(tensor.name);
      // Any other content is another change.
      changed.sizes_by_tensor[tensor.name] = {
          {fmt::format("{} {} {}", tensor.dtype_name, bracketed(tensor.shape), tensor.hash), 1}};
    }
  }
  checkpoint.bytes_checksummed = std::max(checkpoint.bytes_checksummed, proven_bytes);
  if (!changed.tensors.empty()) checkpoint.findings.push_back(std::move(changed));
  if (unverified.empty()) return;
  checkpoint.add_failure(
      unsupported(fmt::format("{} has no hash that this run can check for {}, such as {}. Select the same "
                              "tensors as when it was saved.",
                              path_, counted(unverified.size(), "tensor"), unverified.front())));
}

// Writers differ in whether they store both names of a tied tensor, or which one, and that loses nothing.
void Manifest::report_lost(Checkpoint& checkpoint, const Selection& selection) const {
  const auto root_of = [](const Entry& entry) { return entry.alias_of.empty() ? entry.name : entry.alias_of; };
  std::set<std::string> present;
  std::set<std::string> verified;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (const Entry* entry = find(tensor.name); entry != nullptr && tensor.selected) verified.insert(root_of(*entry));
    present.insert(stored_name(tensor.name));
  }
  Finding lost{.rule = rule_id::missing_tensor,
               .message = fmt::format("recorded in {}, but not in the checkpoint", path_),
               .advice = "Check that this is the same checkpoint, under the same names, and that it was copied whole.",
               .key = "manifest"};
  for (const Entry& entry : entries_) {
    if (selection.covers(entry.name, entry.bucket) && !present.contains(entry.name) &&
        !verified.contains(root_of(entry)))
      lost.tensors.push_back(entry.name);
  }
  if (!lost.tensors.empty()) checkpoint.findings.push_back(std::move(lost));
}

void Manifest::report_added(Checkpoint& checkpoint) const {
  std::set<std::size_t> recorded;
  std::set<const FileSource*> recorded_files;
  for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
    if (find(checkpoint.tensors[i].name) == nullptr) continue;
    recorded.insert(checkpoint.untied(i));
    recorded_files.insert(file_holding(checkpoint.tensors[i]));
  }
  Finding added{.rule = rule_id::unexpected_tensor,
                .message = fmt::format("in the checkpoint, but not recorded in {}", path_),
                .key = "manifest"};
  for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
    const Tensor& tensor = checkpoint.tensors[i];
    if (!tensor.selected || recorded.contains(checkpoint.untied(i))) continue;
    const FileSource* file = file_holding(tensor);
    if (is_whole_ || recorded.empty() || (file != nullptr && recorded_files.contains(file))) {
      added.tensors.push_back(tensor.name);
    } else if (file != nullptr && !tensor.is_side) {
      checkpoint.add_failure(
          unsupported(fmt::format("{} records nothing of {}, and was saved before lens read every part of a folder. "
                                  "Save it again from a good copy.",
                                  path_, file->name())));
    }
  }
  if (!added.tensors.empty()) checkpoint.findings.push_back(std::move(added));
}

bool Manifest::leaves_out_the_unselected(const Checkpoint& checkpoint) const {
  return std::ranges::all_of(checkpoint.tensors, [&](const Tensor& tensor) {
    const Entry* entry = find(tensor.name);
    return tensor.selected || (entry != nullptr && (entry->hash.empty() || entry->hash == tensor.hash));
  });
}

void Manifest::verify(Checkpoint& checkpoint, const Selection& selection) const {
  // A file that yields nothing already has its finding.
  if (checkpoint.tensors.empty()) return;
  report_changed(checkpoint);
  report_lost(checkpoint, selection);
  report_added(checkpoint);
}

}  // namespace lens::core
