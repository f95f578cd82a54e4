#include "record.hpp"

namespace lens::runs {
namespace {

// Tensors with more runs than this are sparse by design, and there can be thousands of such tensors.
constexpr std::size_t most_runs_kept = 256;

template <class Plain>
void put(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Plain>
void put(std::string& bytes, const std::vector<Plain>& values) {
  put(bytes, std::uint64_t{values.size()});
  for (const Plain& value : values) put(bytes, value);
}

template <class Plain>
void take(std::string_view& bytes, Plain& value) {
  if (bytes.size() < sizeof value) throw Error(LENS_FAILED, "a tally of runs ends early");
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
}

template <class Plain>
void take(std::string_view& bytes, std::vector<Plain>& values) {
  std::uint64_t count = 0;
  take(bytes, count);
  while (values.size() < count) take(bytes, values.emplace_back());
}

}  // namespace

Record make_record(const Tensor& tensor, const RunList& list, const DeadRows& dead_rows) {
  Record record{{.varied_share = list.varied_share(), .runs_left_out = list.has_overflowed()}, {}, dead_rows};
  const auto is_inner = [&](const Run& run) { return run.begin > 0 && run.end < tensor.element_count(); };
  for (Run run : list.runs()) {
    if (is_block_type(tensor)) {
      constexpr std::uint64_t negative_zero = 0x8000'0000;  // a scale of zero times a negative code
      if (run.bits == negative_zero) run.bits = 0;
      if (run.bits != 0) continue;
    }
    if (!list.is_long(run) && (run.bits != 0 || is_inner(run))) continue;
    record.runs.push_back(run);
    record.totals.zero_runs += run.bits == 0 && list.is_long(run);
    (run.bits == 0 ? record.totals.zeros_in_runs : record.totals.constants_in_runs) += run.size();
  }
  if (record.runs.size() > most_runs_kept) {
    std::erase_if(record.runs,
                  [&, rows = Rows(tensor)](const Run& run) { return is_inner(run) && rows.overhang(run) == 0; });
  }
  if (record.runs.size() > most_runs_kept) record.totals.runs_left_out += std::erase_if(record.runs, is_inner);
  record.runs.shrink_to_fit();
  return record;
}

std::string to_bytes(const Records& records) {
  std::string bytes;
  for (const auto& [index, record] : records) {
    put(bytes, index);
    put(bytes, record.totals);
    put(bytes, record.runs);
    put(bytes, record.dead_rows.count);
    put(bytes, record.dead_rows.ranges);
  }
  return bytes;
}

void add_from_bytes(std::string_view bytes, Records& records) {
  while (!bytes.empty()) {
    std::uint64_t index = 0;
    Record record;
    take(bytes, index);
    take(bytes, record.totals);
    take(bytes, record.runs);
    take(bytes, record.dead_rows.count);
    take(bytes, record.dead_rows.ranges);
    records[index] = std::move(record);
  }
}

std::optional<FileRange> file_range(const Checkpoint& checkpoint, const Tensor& tensor, const Run& run) {
  const std::optional<Place> first = checkpoint.locate(tensor, run.begin);
  if (!first || first->offset_bytes == unknown) return std::nullopt;
  if (is_block_type(tensor)) {
    // To within a block.
    const std::optional<Place> last = checkpoint.locate(tensor, std::min(run.end, tensor.element_count() - 1));
    if (!last || last->file != first->file || last->offset_bytes - first->offset_bytes > run.size() * width_of(tensor))
      return std::nullopt;
    return FileRange{first->file, first->offset_bytes, last->offset_bytes};
  }
  // A transposed matrix has its first and last element in the usual places, so those alone prove nothing.
  for (const std::uint64_t step : {std::min<std::uint64_t>(1, run.size() - 1), run.size() / 2, run.size() - 1}) {
    const std::optional<Place> place = checkpoint.locate(tensor, run.begin + step);
    if (!place || place->file != first->file || place->offset_bytes != first->offset_bytes + step * width_of(tensor)) {
      return std::nullopt;
    }
  }
  return FileRange{first->file, first->offset_bytes, first->offset_bytes + run.size() * width_of(tensor)};
}

Reporter::Reporter(Checkpoint& checkpoint) : checkpoint_(checkpoint) {
  for (const Member& member : checkpoint.members()) {
    if (member.alias_of() != unknown && member.is_included() && !member.is_excluded()) {
      aliases_.emplace(member.alias_of(), member.name());
    }
  }
}

void Reporter::add(Finding finding, const std::vector<Tensor>& tensors, const std::optional<FileRange>& range) {
  for (const Tensor& tensor : tensors) {
    finding.tensors.emplace_back(tensor.name());
    for (auto [alias, end] = aliases_.equal_range(tensor.index()); alias != end; ++alias) {
      finding.tensors.emplace_back(alias->second);
    }
  }
  if (range) {
    finding.file = range->file;
    finding.offset_bytes = range->begin;
    finding.length_bytes = range->end - range->begin;
  }
  checkpoint_.add(finding);
}

}  // namespace lens::runs
