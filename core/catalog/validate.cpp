#include "catalog/validate.hpp"

#include <atomic>
#include <cmath>
#include <unordered_map>
#include <variant>

#include "catalog/limits.hpp"
#include "model/geometry.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::uint64_t widest_element_bytes = 16;

std::uint64_t piece_bytes(const Tensor& tensor, const Piece& piece) {
  return piece.extent.empty() ? tensor.stored_bytes() : element_count(piece.extent) * tensor.unit_bytes();
}

std::string file_of(const Tensor& tensor) {
  return tensor.pieces.size() == 1 ? std::string(tensor.pieces[0].storage->declared().source->name()) : "";
}

// Returns how many elements the pieces cover.
std::uint64_t check_boxes(Tensor& tensor) {
  std::vector<Box> boxes;
  if (tensor.pieces.size() > 1) boxes.reserve(tensor.pieces.size());
  std::uint64_t covered = 0;
  std::erase_if(tensor.pieces,
                [&](const Piece& piece) { return tensor.element_count == 0 || contains(piece.extent, 0U); });
  for (Piece& piece : tensor.pieces) {
    for (std::size_t axis = 0; axis < piece.origin.size(); ++axis) {
      if (checked_add(piece.origin[axis], piece.extent[axis]) > tensor.shape[axis]) {
        throw damaged("a piece lies outside the tensor's shape");
      }
    }
    if (piece.extent == tensor.shape) piece.origin = piece.extent = Shape();
    if (piece.extent.empty() && tensor.pieces.size() > 1) throw damaged("pieces of the tensor overlap");
    if (!piece.extent.empty()) boxes.push_back({piece.origin, piece.extent});
    covered += piece.extent.empty() ? tensor.element_count : element_count(piece.extent);
  }
  if (any_overlap(std::move(boxes))) throw damaged("pieces of the tensor overlap");
  return covered;
}

// Dense strides are dropped, so that equal views compare equal.
void check_layouts(Tensor& tensor) {
  for (Piece& piece : tensor.pieces) {
    Shape& strides = piece.layout.strides;
    if (!strides.empty() && strides.size() != tensor.shape.size()) throw damaged("the strides do not match the shape");
    if (is_dense(piece.extent.empty() ? tensor.shape : piece.extent, strides)) strides = Shape();
    if (tensor.values_per_unit() > 1 && (!strides.empty() || !piece.extent.empty())) {
      throw unsupported(
          fmt::format("a strided or sharded view of the packed type {} cannot be decoded", tensor.dtype_name));
    }
    if (!piece.storage->is_deferred()) check_piece_bounds(tensor, piece);
  }
}

// Returns the share of it that is in none of its pieces.
double check_tensor(Tensor& tensor) {
  if (tensor.shape.size() > LENS_MAX_RANK)
    throw unsupported(fmt::format("more than the limit of {} axes", LENS_MAX_RANK));
  checked_multiply(tensor.element_count, std::max(widest_element_bytes, tensor.unit_bytes()));
  if (tensor.is_computed()) return 0;
  const std::uint64_t covered = check_boxes(tensor);
  check_layouts(tensor);
  if (covered >= tensor.element_count) return 0;
  tensor.state = TensorState::lost;
  return 1 - static_cast<double>(covered) / static_cast<double>(tensor.element_count);
}

// Where a file is lost, a copy may lack a piece. That has a finding, and the values are still there.
void check_copies(Tensor& tensor, bool has_losses) {
  std::vector<Copy> whole;
  for (const Copy& copy : *tensor.copies) {
    Tensor stored = tensor.stored_in(copy);
    if (check_boxes(stored) < tensor.element_count) {
      if (has_losses) continue;
      throw damaged("one of its copies lacks a piece");
    }
    check_layouts(stored);
    if (stored.pieces != tensor.pieces) whole.push_back({copy.dtype, std::move(stored.pieces)});
  }
  tensor.copies = std::move(whole);
}

void check_tensors(Checkpoint& checkpoint, unsigned workers) {
  const auto is_loss = [](const Finding& finding) {
    return finding.rule != rule_id::unknown_call && !finding.file.empty();
  };
  const bool has_losses = std::ranges::any_of(checkpoint.findings, is_loss);
  std::mutex mutex;
  std::map<std::size_t, std::variant<double, Error>> faults;  // the share that is missing, or another
  const auto add = [&](std::size_t index, std::variant<double, Error> fault) {
    const std::lock_guard lock(mutex);
    faults.emplace(index, std::move(fault));
  };
  parallel_for_tensors(checkpoint.tensors.size(), workers, [&](std::size_t i) {
    Tensor& tensor = checkpoint.tensors[i];
    try {
      tensor.element_count = element_count(tensor.shape);
      if (tensor.state == TensorState::stored) {
        const double missing = check_tensor(tensor);
        tensor.state == TensorState::stored ? check_copies(tensor, has_losses) : add(i, missing);
      }
    } catch (const Error& error) {
      if (tensor.state == TensorState::stored) add(i, error);
    }
    for (const Piece& piece : tensor.pieces) piece.storage->count_view();
  });
  FindingGroups findings(checkpoint.findings);
  for (const auto& [index, fault] : faults) {
    Tensor& tensor = checkpoint.tensors[index];
    if (const double* share = std::get_if<double>(&fault)) {
      findings.add({.rule = rule_id::missing_tensor,
                    .message = fmt::format("{:.3g}% of the tensor is in none of its pieces", 100 * *share),
                    .tensors = {tensor.name},
                    .key = "pieces",
                    .size = *share});
    } else {
      record_unreadable(checkpoint, tensor, std::get<Error>(fault), nullptr, findings);
    }
  }
}

void add_unlisted(Finding& finding, std::vector<std::string> tensors) {
  const std::unordered_set<std::string> listed(finding.tensors.begin(), finding.tensors.end());
  std::erase_if(tensors, [&](const std::string& name) { return listed.contains(name); });
  finding.tensors.insert(finding.tensors.begin(), tensors.begin(), tensors.end());
}

struct Cut {
  std::uint64_t size = 0;
  std::uint64_t needed = 0;
  std::vector<std::string> tensors;
};

void report_cut(Checkpoint& checkpoint, const std::string& file, Cut& cut) {
  for (Finding& finding : checkpoint.findings) {
    if (finding.rule != rule_id::truncated || finding.file != file) continue;
    return add_unlisted(finding, std::move(cut.tensors));
  }
  checkpoint.findings.push_back(
      {.rule = rule_id::truncated,
       .message = fmt::format("the file ends after {} bytes, but its tensors need {}: {} missing",
                              with_commas(cut.size), with_commas(cut.needed), byte_size(cut.needed - cut.size)),
       .tensors = std::move(cut.tensors),
       .file = file,
       .offset = cut.size,
       .length = cut.needed - cut.size,
       .key = "tensors",
       .size = static_cast<double>(cut.needed - cut.size)});
}

void find_truncated_files(Checkpoint& checkpoint) {
  std::map<std::string, Cut> cuts;
  for (Tensor& tensor : checkpoint.tensors) {
    if (tensor.state == TensorState::lost) continue;
    for (const Storage* viewed : tensor.storages()) {
      const Extent& storage = viewed->declared();
      if (storage.fits()) continue;
      tensor.state = TensorState::lost;
      Cut& cut = cuts[std::string(storage.source->name())];
      cut.size = storage.source->size();
      cut.needed = std::max(cut.needed, storage.offset + std::min(storage.length, unknown - storage.offset));
      if (cut.tensors.empty() || cut.tensors.back() != tensor.name) cut.tensors.push_back(tensor.name);
    }
  }
  for (auto& [file, cut] : cuts) report_cut(checkpoint, file, cut);
}

// An index knows which tensors a broken shard should have held, and the shard's own finding does not.
void list_lost_tensors(Checkpoint& checkpoint) {
  std::map<std::string, std::vector<std::string>> lost_by_file;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (tensor.state == TensorState::lost && !tensor.note->empty()) lost_by_file[*tensor.note].push_back(tensor.name);
  }
  for (Finding& finding : checkpoint.findings) {
    if (auto lost = lost_by_file.extract(finding.file)) add_unlisted(finding, std::move(lost.mapped()));
  }
}

void find_aliases(std::vector<Tensor>& tensors) {
  const auto view_of = [&](std::size_t i) {
    const Tensor& t = tensors[i];
    return std::tie(t.pieces, t.shape, t.dtype, t.dtype_name, t.callbacks);
  };
  // Only tensors that share a storage need the dearer comparison.
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::vector<Piece>& pieces = tensors[i].pieces;
    if (tensors[i].state == TensorState::stored && !pieces.empty() && pieces.front().storage->is_shared())
      order.push_back(i);
  }
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) { return view_of(a) < view_of(b); });
  for (std::size_t i = 1, first = 0; i < order.size(); ++i) {
    if (view_of(order[i]) == view_of(order[first])) {
      tensors[order[i]].alias_of = order[first];
      // Only the first is read, and the two need not be tied on every rank.
      Rare<std::vector<Copy>>& copies = tensors[order[first]].copies;
      for (const Copy& copy : *tensors[order[i]].copies) {
        if (!contains(*copies, copy.pieces, &Copy::pieces)) copies.edit().push_back(copy);
      }
    } else {
      first = i;
    }
  }
}

// The bytes that reading it moves. A gap between two runs of a strided piece is read over, or costs a system call.
double reading_cost(const Tensor& tensor) {
  constexpr double call_bytes = 2048;
  double strided = 0;
  for (const Piece& piece : tensor.pieces) {
    const Shape& extent = piece.extent.empty() ? tensor.shape : piece.extent;
    const Shape& strides = piece.layout.strides;
    if (tensor.is_computed() || strides.empty()) continue;
    double runs = 1;
    double span = 1;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] > 1) runs *= static_cast<double>(extent[axis]);
      span += static_cast<double>(extent[axis] - 1) * static_cast<double>(strides[axis]);
    }
    strided += std::min(runs * call_bytes, span * static_cast<double>(tensor.unit_bytes()));
  }
  return std::max(strided, static_cast<double>(tensor.stored_bytes())) * static_cast<double>(1 + tensor.copies->size());
}

double expansion_allowance(const Checkpoint& checkpoint) {
  double file_bytes = 0;
  for (const FileSource* file : checkpoint.open->targets.open_files()) file_bytes += static_cast<double>(file->size());
  return limits::expanded_bytes + limits::expansion_per_stored_byte * file_bytes;
}

void limit_expansion(Checkpoint& checkpoint, unsigned workers) {
  double spare_cost = expansion_allowance(checkpoint);
  std::uint64_t allowance = limits::repeated_bytes + limits::repeats_per_stored_byte * checkpoint.size_bytes();
  std::unordered_map<const Storage*, std::uint64_t> unviewed_bytes;

  // Most tensors repeat nothing, so only their costs count.
  std::vector<double> plain_costs(checkpoint.tensors.size(), INFINITY);
  parallel_for_tensors(plain_costs.size(), workers, [&](std::size_t i) {
    const Tensor& tensor = checkpoint.tensors[i];
    const auto is_plain = [&](const Piece& piece) {
      return !piece.storage->is_shared() && piece_bytes(tensor, piece) <= piece.storage->declared().length;
    };
    if (tensor.state == TensorState::stored && !tensor.is_alias() && std::ranges::all_of(tensor.pieces, is_plain))
      plain_costs[i] = reading_cost(tensor);
  });
  for (std::size_t i = 0; i < plain_costs.size(); ++i) {
    if (plain_costs[i] <= spare_cost) {
      spare_cost -= plain_costs[i];
      continue;
    }
    Tensor& tensor = checkpoint.tensors[i];
    if (tensor.is_alias()) {
      tensor.state = checkpoint.tensors[tensor.alias_of].state;
      tensor.note = checkpoint.tensors[tensor.alias_of].note;
    }
    if (tensor.state != TensorState::stored || tensor.is_alias()) continue;
    std::uint64_t repeated = 0;
    for (const Piece& piece : tensor.pieces) {
      const std::uint64_t bytes = piece_bytes(tensor, piece);
      // An envelope may be compressed, so it cannot bound the first dense view of its content.
      const bool is_unbounded = piece.storage->is_deferred() && piece.layout.strides.empty();
      std::uint64_t length = std::max(piece.storage->declared().length, is_unbounded ? bytes : 0);
      std::uint64_t& unviewed =
          piece.storage->is_shared() ? unviewed_bytes.try_emplace(piece.storage, length).first->second : length;
      repeated += bytes - std::min(bytes, unviewed);
      unviewed -= std::min(bytes, unviewed);
    }
    const double cost = reading_cost(tensor);
    if (repeated > allowance) {
      tensor.state = TensorState::undecodable;
      tensor.note = fmt::format("views repeat the stored data by more than the limit of {} plus {} times its size",
                                byte_size(limits::repeated_bytes), limits::repeats_per_stored_byte);
    } else if (cost > spare_cost) {
      tensor.state = TensorState::undecodable;
      tensor.note = fmt::format("the checkpoint expands to more than the limit of {} plus {} times its size",
                                byte_size(limits::expanded_bytes), with_commas(limits::expansion_per_stored_byte));
    } else {
      allowance -= repeated;
      spare_cost -= cost;
    }
  }
}

}  // namespace

void check_piece_bounds(const Tensor& tensor, const Piece& piece) {
  const std::uint64_t length = piece.storage->exact().length;
  const Layout& layout = piece.storage->layout_or(piece.layout);
  std::uint64_t span = piece_bytes(tensor, piece);
  if (!layout.strides.empty()) {
    if (layout.strides.size() != tensor.shape.size() || tensor.values_per_unit() > 1) {
      throw damaged("the strides do not match the shape");
    }
    span = checked_multiply(span_elements(piece.extent.empty() ? tensor.shape : piece.extent, layout.strides),
                            tensor.unit_bytes());
  }
  if (checked_add(layout.offset, span) > length) {
    throw damaged(fmt::format("the shape needs {} bytes, but only {} are stored", with_commas(layout.offset + span),
                              with_commas(length)));
  }
  if (&layout != &piece.layout && piece_bytes(tensor, piece) > span + limits::repeated_bytes_per_piece) {
    throw unsupported(fmt::format("a view repeats the stored data by more than the limit of {}",
                                  byte_size(limits::repeated_bytes_per_piece)));
  }
}

void record_unreadable(Checkpoint& checkpoint, Tensor& tensor, const Error& error, const Storage* storage,
                       FindingGroups& findings) {
  if (error.status() == LENS_DAMAGED) {
    tensor.state = TensorState::lost;
    Finding finding{
        .rule = rule_id::malformed, .message = error.what(), .tensors = {tensor.name}, .file = file_of(tensor)};
    if (storage != nullptr) {
      finding.file = storage->declared().source->name();
      const NamedRange range = storage->declared().in_named_file();
      finding.offset = range.offset;
      finding.length = range.length;
    }
    findings.add(std::move(finding));
  } else if (error.status() == LENS_UNSUPPORTED) {
    tensor.state = TensorState::undecodable;
    tensor.note = std::string(error.what());
  } else if (error.status() == LENS_UNAVAILABLE || error.status() == LENS_NOT_FOUND) {
    tensor.state = TensorState::unavailable;
    checkpoint.add_failure(error);
  } else {
    throw error;
  }
}

bool is_damaged(const Checkpoint& checkpoint) {
  const auto is_damage = [](const Finding& finding) { return finding.rule != rule_id::unknown_call; };
  return !checkpoint.failures.empty() || std::ranges::any_of(checkpoint.findings, is_damage);
}

void validate(Checkpoint& checkpoint, unsigned workers) {
  list_lost_tensors(checkpoint);
  check_tensors(checkpoint, workers);
  std::atomic<bool> do_all_fit = true;
  std::atomic<bool> is_any_shared = false;
  const auto& storages = checkpoint.open->storages;
  parallel_for_tensors(storages.size(), workers, [&](std::size_t i) {
    storages[i]->set_position(i);
    if (!storages[i]->declared().fits()) do_all_fit = false;
    if (storages[i]->is_shared()) is_any_shared = true;
  });
  if (!do_all_fit) find_truncated_files(checkpoint);
  if (is_any_shared) find_aliases(checkpoint.tensors);
  limit_expansion(checkpoint, workers);
  if (checkpoint.tensors.empty() && !checkpoint.is_side && !is_damaged(checkpoint)) {
    checkpoint.findings.push_back({.rule = rule_id::no_tensors,
                                   .message = fmt::format("the checkpoint is well formed, but its {} hold no tensor",
                                                          byte_size(checkpoint.size_bytes())),
                                   .file = checkpoint.target});
  }
}

}  // namespace lens::core
