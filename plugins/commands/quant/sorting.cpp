#include "steps.hpp"

#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <unordered_map>

#include "lib/dotted/dotted.hpp"
#include "lib/footprint/footprint.hpp"

namespace lens::quant {
namespace {

// A block type has its scales inside.
std::uint64_t values_per_scale(std::string_view type) {
  if (type.starts_with("TQ")) return 256;
  return type == "Q2_0" ? 64 : type == "NVFP4" ? 16 : 32;
}

class Side {
 public:
  explicit Side(const alignment::MappedSide& mapped) : mapped_(mapped), counter_(mapped.input) {}

  std::optional<Operand> operand(std::uint64_t index, const std::string& name) {
    if (index == unknown) return std::nullopt;
    const Member seen = mapped_.input.member(index);
    const Member tensor = mapped_.input.member(mapped_.stored(index));
    // A view has its part of the bytes of the tensor that it was made from.
    const auto [counted, is_new] = shares_.try_emplace(tensor.index());
    if (is_new) counted->second = counter_.count(tensor);
    const footprint::Share& share = counted->second;
    const double part = static_cast<double>(seen.element_count()) / static_cast<double>(tensor.element_count());
    const bool is_lost = tensor.is_lost() || std::ranges::any_of(counter_.parts_of(tensor), &Member::is_lost);
    Operand result{.index = index,
                   .name = name,
                   .dtype_name = std::string(tensor.dtype_name()),
                   .dtype = tensor.dtype(),
                   .shape = alignment::shape_of(seen),
                   .elements = seen.element_count(),
                   .bytes = part < 1 ? static_cast<std::uint64_t>(std::round(part * static_cast<double>(share.bytes)))
                                     : share.bytes,
                   .scheme = std::string(tensor.scheme()),
                   .note = std::string(tensor.note()),
                   .is_tied = !share.tied_to.empty(),
                   .is_lost = is_lost,
                   .is_undecodable = !is_lost && !tensor.is_readable() && !tensor.note().empty()};
    if (!result.scheme.empty() && !is_lost && tensor.element_count() > 0) describe_scheme(tensor, result);
    return result;
  }

 private:
  void describe_scheme(const Member& weight, Operand& operand) const {
    const std::span<const Member> parts = counter_.parts_of(weight);
    std::uint64_t bytes = parts.empty() ? weight.stored_bytes() : 0;
    std::uint64_t scales = 1;
    for (const Member& part : parts) {
      bytes += part.stored_bytes();
      if (part.has_tag(tag::block_scale) || has_word("absmax quantized_scalers", leaf_of(part.name())))
        scales = std::max(scales, part.element_count());
      if (part.name().ends_with("scale_and_zero")) scales = std::max<std::uint64_t>(part.element_count() / 2, 1);
      operand.is_rotated |= part.has_tag(tag::rotated);
      operand.is_rescaled |= part.has_tag(tag::rescaled);
      operand.scales_input |= part.name().ends_with("pre_quant_scale") || part.name().ends_with("act_pre_scale");
    }
    operand.group_size =
        parts.empty() ? values_per_scale(weight.scheme()) : (weight.element_count() + scales - 1) / scales;
    operand.stored_bits = 8 * static_cast<double>(bytes) / static_cast<double>(weight.element_count());
  }

  const alignment::MappedSide& mapped_;
  footprint::ByteCounter counter_;
  std::unordered_map<std::uint64_t, footprint::Share> shares_;
};

bool is_integer(lens_dtype dtype) {
  return traits(dtype).kind == Kind::signed_integer || traits(dtype).kind == Kind::unsigned_integer;
}

bool encloses(const Shape& outer, const Shape& inner) { return std::ranges::equal(outer, inner, std::greater_equal()); }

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
  if (base.shape.size() >= 2 && transposed(base).shape == other.shape) return Fit::transposed;
  if (base.elements == other.elements) return Fit::reshaped;
  return base.elements > 0 && encloses(other.shape, base.shape) ? Fit::padded : Fit::none;
}

std::vector<Entry> sort_tensors(const alignment::MappedSide& base, const alignment::MappedSide& other,
                                const std::vector<alignment::Match>& matches) {
  Side ours(base);
  Side theirs(other);
  std::vector<Entry> entries;
  for (const alignment::Match& match : matches) {
    Entry& entry = entries.emplace_back();
    entry.base = ours.operand(match.base, match.name);
    entry.other = theirs.operand(match.other, match.other_name);
    const Member tensor = alignment::classified(base, other, match);
    entry.bucket = tensor.bucket();
    entry.component = tensor.component().empty() ? component::other : tensor.component();
    entry.role = tensor.role();
    entry.layer = tensor.layer();
    entry.may_be_infinite = tensor.has_tag(tag::mask) || tensor.has_tag(tag::sentinel);
    entry.may_be_nan = tensor.has_tag(tag::missing_values) || tensor.has_tag(tag::logged);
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
