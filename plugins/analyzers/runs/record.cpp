#include "record.hpp"

#include "lib/tally/bytes.hpp"

namespace lens::runs {

Record make_record(const Tensor& tensor, const RunList& list, const DeadRows& dead_rows) {
  // Tensors with more runs than this are sparse by design, and there can be thousands of such tensors.
  constexpr std::size_t most_runs_kept = 256;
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
    tally::put(bytes, index);
    tally::put(bytes, record.totals);
    tally::put(bytes, record.runs);
    tally::put(bytes, record.dead_rows.count);
    tally::put(bytes, record.dead_rows.ranges);
  }
  return bytes;
}

void add_from_bytes(std::string_view bytes, Records& records) {
  for (tally::Reader in{bytes, "a tally of runs ends early"}; !in.rest.empty();) {
    Record& record = records[in.take<std::uint64_t>()];
    record.totals = in.take<Record::Totals>();
    record.runs = in.take<std::vector<Run>>();
    record.dead_rows = {in.take<std::uint64_t>(), in.take<std::vector<DeadRows::Range>>()};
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
    if (member.alias_of() != unknown && member.is_selected()) {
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
