#include "siblings.hpp"

#include <fmt/core.h>

#include "fit.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::string_view among_siblings = "which the same weight has in other layers or experts";

// bitsandbytes can label a column of codes as floats.
bool may_have_codes(const Weight& weight) {
  if (weight.values == nullptr) return false;
  return may_be_codes(*weight.values) || (weight.values->rank() == 2 && weight.values->row_length() == 1);
}

// Weights with the same role and dtype have scales alike. ComfyUI has no record for a layer that it only casts.
std::string family_of(const Weight& weight) {
  return fmt::format("{} {} {}", weight.role(), weight.values->dtype_name(), weight[Part::record] != nullptr);
}

// The other parts go with the kind of scale, and a model may mix kinds.
std::string subfamily_of(const Weight& weight) {
  const Member& scale = *weight[Part::scale];
  return fmt::format("{} {} {}", family_of(weight), scale.dtype_name(),
                     weight.values->row_length() / std::max<std::uint64_t>(scale.row_length(), 1));
}

// The parts without which a layout cannot be decoded.
PartSet needs_of(const Weight& weight) {
  PartSet needed;
  if (weight.has_unknown_part || !weight.shows_codes()) return needed;
  const std::string_view layout = weight.layout();
  const Member* scale = weight[Part::scale];
  needed.add(Part::scale);
  needed.add(Part::global_scale, layout == "nvfp4");
  needed.add(Part::zero_points, layout == "qweight" && weight[Part::group_index] != nullptr && scale != nullptr &&
                                    scale->row_length() == weight.values->row_length());
  if (layout != "bitsandbytes-4bit") return needed;
  const bool is_nested = scale != nullptr && scale->dtype() == LENS_U8;
  for (const Part part : {Part::code_table, Part::state}) needed.add(part);
  for (const Part part : {Part::nested_scale, Part::nested_table}) needed.add(part, is_nested);
  return needed;
}

// Names that nothing but a quantized weight has.
bool is_surely_quantized(const Weight& weight) {
  return std::ranges::any_of(weight.parts, [](const Member* part) {
    if (part == nullptr) return false;
    const std::string_view leaf = leaf_of(part->name());
    return has_word("qzeros g_idx weight_scale weight_shape SCB absmax", leaf) || leaf.ends_with("_scale_inv") ||
           leaf.ends_with("proj_scales");
  });
}

class Siblings {
 public:
  explicit Siblings(std::span<const Weight* const> weights) {
    for (const Weight* weight : weights) {
      if (weight->has_lost_part || !may_have_codes(*weight) || (*weight)[Part::scale] == nullptr) continue;
      roles_.insert(weight->role());
      parts_[family_of(*weight)].at(0) = (*weight)[Part::scale];
      auto& parts = parts_[subfamily_of(*weight)];
      for (std::size_t i = 0; i < static_cast<std::size_t>(Part::format); ++i) {
        if (weight->parts.at(i) != nullptr) parts.at(i) = weight->parts.at(i);
      }
    }
  }

  [[nodiscard]] bool have_codes(const Weight& weight) const { return roles_.contains(weight.role()); }

  // An example of each part that they have.
  [[nodiscard]] std::array<const Member*, part_count> parts(const Weight& weight) const {
    const auto found = parts_.find(weight[Part::scale] != nullptr ? subfamily_of(weight) : family_of(weight));
    return found != parts_.end() ? found->second : std::array<const Member*, part_count>{};
  }

 private:
  std::unordered_set<std::string> roles_;
  std::unordered_map<std::string, std::array<const Member*, part_count>> parts_;
};

// Empty if nothing is missing.
std::string lack_of(const Weight& weight, const Siblings& siblings, const Demands& demands) {
  const PartSet needed = needs_of(weight);
  const auto examples = siblings.parts(weight);
  for (std::size_t i = 0; i < part_count; ++i) {
    const auto part = static_cast<Part>(i);
    if (weight[part] != nullptr || demands.optional.has(part)) continue;
    if (examples.at(i) != nullptr) return fmt::format("{}, {}", leaf_of(examples.at(i)->name()), among_siblings);
    if (needed.has(part)) return fmt::format("{}, without which its codes mean nothing", noun_of(part));
    if (demands.needed.has(part))
      return fmt::format("{}, which it needs under the declared {}", noun_of(part), demands.method);
  }
  return "";
}

}  // namespace

void find_missing_parts(std::span<const Weight* const> weights, const DemandsByWeight& demands, Faults& faults) {
  const Siblings siblings(weights);
  for (const Weight* weight : weights) {
    if (weight->has_lost_part) continue;
    const auto declared = demands.find(weight);
    std::string lack;
    if (may_have_codes(*weight)) {
      lack = lack_of(*weight, siblings, declared != demands.end() ? declared->second : Demands{});
    } else if (weight->values == nullptr && !weight->has_unknown_part) {
      // A tied head may leave its scales behind, so only the weights of layers count without siblings.
      const bool is_declared = declared != demands.end() && weight->first->layer() != unknown;
      if (siblings.have_codes(*weight) ? (*weight)[Part::scale] != nullptr
                                       : is_declared && is_surely_quantized(*weight))
        lack = "codes, although its other parts are stored";
    }
    if (!lack.empty()) faults.add(*weight, {cause::missing_part, fmt::format("{} has no {}", weight->name(), lack)});
  }
}

// A scheme decodes the siblings and refuses this weight, of which some tensors have their shapes and others do not.
void find_odd_parts(std::span<const Weight* const> weights, Faults& faults) {
  const auto is_joined = [](const Weight& weight) {
    return weight.joined != nullptr && weight[Part::scale] != nullptr && !weight.has_lost_part &&
           weight[Part::record] == nullptr && weight.joined->scheme() != "unknown";
  };
  const auto have_one_shape = [](const Member* a, const Member* b) {
    return a == nullptr || b == nullptr || std::ranges::equal(a->shape(), b->shape());
  };
  std::unordered_map<std::string, const Weight*> decoded;
  for (const Weight* weight : weights) {
    if (is_joined(*weight) && weight->joined->is_readable()) decoded.try_emplace(family_of(*weight), weight);
  }
  for (const Weight* weight : weights) {
    if (!is_joined(*weight) || weight->joined->is_readable()) continue;
    const auto found = decoded.find(family_of(*weight));
    if (found == decoded.end()) continue;
    const Weight& usual = *found->second;
    const auto report = [&](const Member& own, const Member& other) {
      faults.add(*weight, {cause::odd_part,
                           fmt::format("the parts of {} do not fit each other: {}, against {} in {}", weight->name(),
                                       description_of(own), bracketed(other.shape()), usual.name())});
    };
    if (!have_one_shape(weight->values, usual.values)) {
      if (have_one_shape((*weight)[Part::scale], usual[Part::scale])) report(*weight->values, *usual.values);
      continue;
    }
    for (std::size_t i = 0; i < static_cast<std::size_t>(Part::state); ++i) {
      if (!have_one_shape(weight->parts.at(i), usual.parts.at(i))) report(*weight->parts.at(i), *usual.parts.at(i));
    }
  }
}

}  // namespace lens::quantization
