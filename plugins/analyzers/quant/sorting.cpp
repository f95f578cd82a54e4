#include "sorting.hpp"

#include <algorithm>

#include "common/alignment/alignment.hpp"
#include "common/footprint/footprint.hpp"

namespace lens::quant {
namespace {

class Side {
 public:
  explicit Side(const Input& input) : input_(input), ledger_(input) {}

  std::optional<Operand> operand(std::uint64_t index) {
    if (index == unknown) return std::nullopt;
    const Member tensor = input_.member(index);
    const footprint::Share share = ledger_.count(tensor);
    const bool is_lost = tensor.is_lost() || std::ranges::any_of(ledger_.parts_of(tensor), &Member::is_lost);
    return Operand{.index = index,
                   .name = std::string(tensor.name()),
                   .dtype_name = std::string(tensor.dtype_name()),
                   .dtype = tensor.dtype(),
                   .shape = Shape(tensor.shape().begin(), tensor.shape().end()),
                   .elements = tensor.element_count(),
                   .bytes = share.bytes,
                   .scheme = std::string(tensor.scheme()),
                   .note = std::string(tensor.note()),
                   .is_tied = !share.tied_to.empty(),
                   .is_lost = is_lost,
                   .is_undecodable = !is_lost && !tensor.is_readable() && !tensor.note().empty()};
  }

 private:
  const Input& input_;
  footprint::Ledger ledger_;
};

bool is_integer(lens_dtype dtype) {
  return traits(dtype).kind == Kind::signed_integer || traits(dtype).kind == Kind::unsigned_integer;
}

bool encloses(const Shape& outer, const Shape& inner) { return std::ranges::equal(outer, inner, std::greater_equal()); }

bool is_transpose(Shape shape, const Shape& of) {
  if (shape.size() < 2) return false;
  std::swap(shape[shape.size() - 2], shape.back());
  return shape == of;
}

}  // namespace

Status status_of(const Operand& base, const Operand& other) {
  if (base.type() == other.type()) return Status::kept;
  if (!other.scheme.empty()) return Status::quantized;
  if (!base.scheme.empty()) return Status::upcast;
  if (!is_dtype(base.dtype) || !is_dtype(other.dtype)) return Status::kept;
  if (traits(base.dtype).kind == Kind::floating && is_integer(other.dtype) && base.shape.size() > 1) {
    return Status::quantized;
  }
  // Between F16 and BF16 something is lost either way.
  return traits(other.dtype).bytes > traits(base.dtype).bytes ? Status::upcast : Status::downcast;
}

Fit fit_of(const Operand& base, const Operand& other) {
  if (base.shape == other.shape) return Fit::same;
  if (is_transpose(base.shape, other.shape)) return Fit::transposed;
  if (base.elements == other.elements) return Fit::reshaped;
  return base.elements > 0 && encloses(other.shape, base.shape) ? Fit::padded : Fit::none;
}

std::vector<Entry> sort_tensors(const Input& base, const Input& other) {
  Side ours(base);
  Side theirs(other);
  std::vector<Entry> entries;
  for (const alignment::Match& match : alignment::align(base, other)) {
    Entry& entry = entries.emplace_back();
    entry.base = ours.operand(match.base);
    entry.other = theirs.operand(match.other);
    const Member tensor = entry.base ? base.member(match.base) : other.member(match.other);
    entry.bucket = tensor.bucket();
    entry.component = tensor.component().empty() ? "other" : tensor.component();
    entry.role = tensor.role();
    entry.layer = tensor.layer();
    entry.may_be_infinite = tensor.has_tag("mask") || tensor.has_tag("sentinel");
    if (entry.is_paired()) {
      entry.status = status_of(*entry.base, *entry.other);
      entry.fit = fit_of(*entry.base, *entry.other);
    } else {
      entry.status = entry.base ? Status::removed : Status::added;
    }
  }
  return entries;
}

}  // namespace lens::quant
