// Healthy zeros follow the model: they fill rows, columns or tensors that have a reason to be zero. A hole follows the
// file: it cuts through rows, keeps to pages, or takes neighbouring tensors that have nothing else in common.
#include "zero_run.hpp"

#include <lens/vocabulary/tags.hpp>
#include <set>
#include <tuple>

#include "zeros.hpp"

namespace lens::runs {
namespace {

// Room for padding and a ZIP member's header between two tensors.
constexpr std::uint64_t widest_gap_bytes = 512;
// A flat buffer of parameters holds zero biases, but none as long as this.
constexpr std::uint64_t longest_bias_bytes = std::uint64_t{256} << 10;
// The parts of a fused or flat vector begin at multiples of this.
constexpr std::uint64_t round_bytes = 256;

constexpr std::uint64_t largest_block_bytes = 256;

// Runs of zeros that follow each other in a file.
using Stretch = std::vector<Zeros>;

std::uint64_t bytes_of(const Stretch& stretch) {
  return stretch.size() == 1 ? stretch.front().bytes() : stretch.back().range->end - stretch.front().range->begin;
}

// Where the tensors that were read begin, to tell a gap from a small tensor that has no zeros.
using Starts = std::set<std::pair<std::string_view, std::uint64_t>>;

Starts starts_of(const Checkpoint& checkpoint) {
  Starts starts;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (const std::optional<Place> place = checkpoint.locate(tensor, 0))
      starts.emplace(place->file, place->offset_bytes);
  }
  return starts;
}

bool continues(const Zeros& last, const Zeros& next, const Starts& starts) {
  if (!last.range || !next.range || !last.ends_tensor() || !next.starts_tensor()) return false;
  const FileRange& before = *last.range;
  const FileRange& after = *next.range;
  return before.file == after.file && after.begin >= before.end && after.begin - before.end <= widest_gap_bytes &&
         starts.lower_bound({before.file, before.end})->second == after.begin;
}

std::vector<Stretch> join(std::vector<Zeros> all, const Starts& starts) {
  const auto place = [](const Zeros& zeros) {
    const FileRange range = zeros.range.value_or(FileRange{});
    return std::tuple(range.file, range.begin, zeros.tensor.index(), zeros.run.begin);
  };
  std::ranges::sort(all, {}, place);
  std::vector<Stretch> stretches;
  for (const Zeros& zeros : all) {
    if (stretches.empty() || !continues(stretches.back().back(), zeros, starts)) stretches.emplace_back();
    stretches.back().push_back(zeros);
  }
  return stretches;
}

// Which tensors have no business being all zeros.
class Expectations {
 public:
  explicit Expectations(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    Count kernels;
    for (const Tensor& tensor : checkpoint.tensors()) {
      const std::optional<double> sparsity = checkpoint.metric(tensor, "sparsity");
      if (!sparsity || tensor.is_alias()) continue;
      roles_[tensor.role()].add(*sparsity);
      if (tensor.bucket() == bucket::kernel) kernels.add(*sparsity);
    }
    is_model_live_ = kernels.zero <= 3 * kernels.live;
  }

  [[nodiscard]] bool must_hold_values(const Tensor& tensor) const {
    if (!tensor.is_floating() || !(is_weight(tensor) || tensor.bucket() == bucket::norm_scale)) return false;
    for (const char* tag : {tag::zero_start, tag::lora_up, tag::centered_scale, tag::mask, tag::packed}) {
      if (tensor.has_tag(tag)) return false;
    }
    if (checkpoint_.metric(tensor, "is_new_head") == 1.0 || checkpoint_.metric(tensor, "is_initial_zero") == 1.0)
      return false;
    const Count& role = roles_.at(tensor.role());
    const bool starts_at_zero = is_model_live_ && role.live == 0 && role.zero > 1;
    return !starts_at_zero;
  }

 private:
  struct Count {
    std::size_t zero = 0;
    std::size_t live = 0;

    void add(double sparsity) { ++(sparsity == 1 ? zero : live); }
  };

  const Checkpoint& checkpoint_;
  std::map<std::string_view, Count> roles_;
  bool is_model_live_ = true;
};

bool cuts_through_rows(const Stretch& stretch) {
  int cuts = 0;
  for (const Zeros& zeros : stretch) {
    if (!zeros.is_in_dense_weight) continue;
    if (zeros.shape == Shape::ragged) return true;
    if (zeros.shape == Shape::in_vector && zeros.is_inner() && zeros.bytes() > longest_bias_bytes) return true;
    cuts += zeros.shape == Shape::end_of_row || (zeros.shape == Shape::in_vector && stretch.size() > 1);
  }
  return cuts > 1;
}

bool keeps_to_pages(const Stretch& stretch, std::uint64_t page) {
  const Zeros& first = stretch.front();
  const Zeros& last = stretch.back();
  if (!first.range || is_block_type(first.tensor) || is_block_type(last.tensor)) return false;
  return static_cast<double>((page - first.range->begin % page) % page) <= first.chance_bytes &&
         static_cast<double>(last.range->end % page) <= last.chance_bytes;
}

// A tensor may begin on a page by chance, and then its rows and parts keep to pages too.
bool is_off_the_models_grid(const Zeros& zeros, std::uint64_t page) {
  const std::size_t width = width_of(zeros.tensor);
  const std::uint64_t offset_bytes = (zeros.starts_tensor() ? zeros.run.end : zeros.run.begin) * width;
  const std::uint64_t row_bytes = Rows(zeros.tensor).length() * width;
  const bool is_long_rows = row_bytes >= page && zeros.bytes() % row_bytes == 0;
  switch (zeros.shape) {
    case Shape::ragged: return true;
    case Shape::end_of_row: return offset_bytes % page != 0;
    case Shape::in_vector: return offset_bytes % round_bytes != 0;
    case Shape::rows: return zeros.is_alone && zeros.is_inner() && offset_bytes % page != 0 && !is_long_rows;
    default: return false;
  }
}

// The codes of the weights that decode to no line of zeros.
std::set<std::size_t> codes_of_live_weights(const Checkpoint& checkpoint) {
  std::set<std::size_t> codes;
  const std::vector<Member> members = checkpoint.members();
  for (const Member& part : members) {
    if (part.part_of() == unknown || !part.has_tag(tag::packed) || !is_weight(part)) continue;
    if (has_no_zero_lines(checkpoint, members[part.part_of()])) codes.insert(part.index());
  }
  return codes;
}

// Where zero is the lowest code and not the value zero, no quantizer writes a page of it. Whole rows are a dead slice.
bool is_among_codes(const Stretch& stretch, const std::set<std::size_t>& codes) {
  return std::ranges::any_of(stretch, [&](const Zeros& zeros) {
    return zeros.shape != Shape::natural && zeros.shape != Shape::rows && codes.contains(zeros.tensor.index());
  });
}

// One matrix of zeros is a dead layer. It takes a hole to wipe its neighbour as well.
bool takes_neighbours(const Stretch& stretch, const Expectations& expectations) {
  int wiped = 0;
  int touched = 0;
  bool has_matrix = false;
  for (const Zeros& zeros : stretch) {
    const bool is_padding = zeros.shape == Shape::rows && is_token_table(zeros.tensor);
    const bool is_wiped = zeros.shape == Shape::whole && expectations.must_hold_values(zeros.tensor);
    const bool is_cut =
        zeros.shape != Shape::whole && zeros.shape != Shape::natural && zeros.is_in_dense_weight && !is_padding;
    wiped += is_wiped;
    touched += is_wiped || is_cut;
    has_matrix |= (is_wiped || is_cut) && zeros.tensor.rank() > 1;
  }
  return wiped > 0 && touched > 1 && has_matrix;
}

// A neighbour that begins or ends with a zero or two of its own was not touched.
void trim_chance(Stretch& stretch) {
  const auto is_chance = [](const Zeros& zeros) {
    return zeros.shape != Shape::whole && static_cast<double>(zeros.bytes()) <= zeros.chance_bytes;
  };
  if (stretch.size() > 1 && is_chance(stretch.back())) stretch.pop_back();
  if (stretch.size() > 1 && is_chance(stretch.front())) stretch.erase(stretch.begin());
}

std::string describe(const Stretch& hole, bool is_paged) {
  const Zeros& first = hole.front();
  const auto wiped = std::ranges::count(hole, Shape::whole, &Zeros::shape);
  const double share = static_cast<double>(first.run.size()) / static_cast<double>(first.tensor.element_count());
  const std::string extent = hole.size() > 1
                                 ? fmt::format("across {} tensors, and wipe {} of them entirely", hole.size(), wiped)
                                 : fmt::format("through {:.3g}% of the tensor{}", 100 * share,
                                               first.shape == Shape::ragged ? ", with no regard for its rows" : "");
  return fmt::format("{} zero bytes run {}: {}", bytes_of(hole), extent,
                     is_paged ? "they begin and end on pages of the file, as when storage loses a write"
                              : "this part was probably never written or downloaded");
}

// Neighbouring holes in one tensor have one cause, so the first speaks for them.
void report(const std::vector<Stretch>& holes, const Limits& limits, Reporter& reporter) {
  for (auto hole = holes.begin(); hole != holes.end();) {
    const auto next = std::find_if(hole + 1, holes.end(), [&](const Stretch& other) {
      return hole->size() > 1 || other.size() > 1 || other.front().tensor.index() != hole->front().tensor.index();
    });
    std::string message = describe(*hole, keeps_to_pages(*hole, limits.page_bytes));
    std::uint64_t bytes = 0;
    for (auto other = hole; other != next; ++other) bytes += bytes_of(*other);
    if (next - hole > 1) {
      message += fmt::format(". It is the first of {} holes in this tensor, of {} bytes in all", next - hole, bytes);
    }
    std::vector<Tensor> tensors;
    std::vector<lens_region> regions;
    for (const Zeros& zeros : *hole) tensors.push_back(zeros.tensor);
    for (auto other = hole; other != next; ++other) {
      for (const Zeros& zeros : *other)
        regions.push_back({zeros.tensor.index(), unknown, zeros.run.begin, zeros.run.end});
    }
    std::optional<FileRange> range = hole->front().range;
    if (range) range->end = hole->back().range->end;
    reporter.add({.rule = rule_id::zero_run,
                  .message = message,
                  .element = hole->front().run.begin,
                  .size = static_cast<double>(bytes),
                  .regions = regions},
                 tensors, range);
    hole = next;
  }
}

}  // namespace

void report_zero_runs(const Checkpoint& checkpoint, const Records& records, const Limits& limits, Reporter& reporter) {
  std::vector<Zeros> all;
  for (const auto& [index, record] : records) {
    const std::vector<Zeros> found = zeros_of(checkpoint, checkpoint.tensors()[index], record, limits);
    all.insert(all.end(), found.begin(), found.end());
  }
  if (all.empty()) return;

  const Expectations expectations(checkpoint);
  const std::set<std::size_t> quantized = codes_of_live_weights(checkpoint);
  std::vector<Stretch> holes;
  for (Stretch& stretch : join(std::move(all), starts_of(checkpoint))) {
    trim_chance(stretch);
    // A hole that begins and ends inside elements leaves those two with some of their bits.
    // In blocks of codes, the block at either end may keep its scale.
    const bool has_blocks = is_block_type(stretch.front().tensor) || is_block_type(stretch.back().tensor);
    if (bytes_of(stretch) + (has_blocks ? 2 * largest_block_bytes : sizeof(double)) < limits.shortest_bytes) continue;
    const bool is_lost_page =
        keeps_to_pages(stretch, limits.page_bytes) && (is_off_the_models_grid(stretch.front(), limits.page_bytes) ||
                                                       is_off_the_models_grid(stretch.back(), limits.page_bytes));
    if (is_lost_page || is_among_codes(stretch, quantized) || cuts_through_rows(stretch) ||
        takes_neighbours(stretch, expectations)) {
      holes.push_back(std::move(stretch));
    }
  }
  report(holes, limits, reporter);
}

}  // namespace lens::runs
