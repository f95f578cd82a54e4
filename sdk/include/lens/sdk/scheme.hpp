// A scheme is a class of this form. <lens/abi/scheme.h> has the contracts.
//
//   static constexpr const char* id = "nvfp4";
//   static constexpr const char* description = "...";
//   static constexpr int order = 0;                  // optional
//   static constexpr std::array tags{"my-scales"};   // optional: those that it gives to parts
//   static void recognise(lens::Survey&);
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "finding.hpp"
#include "tensor.hpp"

namespace lens {

// A view of `lens_parts`, valid during one call of a decoder.
class Parts {
 public:
  explicit Parts(const lens_parts* parts) : parts_(parts) {}

  // `Element` has the size of that part's dtype.
  template <class Element>
  void read(std::size_t part, std::uint64_t first_element, std::span<Element> out) const {
    read(part, first_element, out.size(), out.data());
  }

  void read(std::size_t part, std::uint64_t first_element, std::size_t count, void* out) const {
    call(parts_->read, parts_, part, first_element, count, out);
  }

 private:
  const lens_parts* parts_;
};

// See `lens_weight_part`.
struct WeightPart {
  std::uint64_t tensor;
  std::string tags = {};
  lens_dtype true_dtype = 0;
};

// See `lens_weight`.
struct WeightSpec {
  using Decode = std::function<void(const Parts&, std::uint64_t first_element, std::span<float> out)>;

  std::string name;
  std::string scheme;
  std::vector<std::uint64_t> shape;
  std::vector<WeightPart> parts;
  Decode decode = nullptr;
  std::uint32_t flags = 0;  // LENS_WEIGHT_...
  std::string note = {};
};

// A view of `lens_survey`, valid until `recognise` returns. Decoders are kept until the checkpoint is closed, and may
// be called from many threads at once.
class Survey {
 public:
  using Decoders = std::deque<WeightSpec::Decode>;

  Survey(const lens_survey* survey, Decoders& decoders)
      : survey_(survey), decoders_(&decoders), tensors_(survey->tensors, survey->tensors + survey->tensor_count) {}

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] bool is_free(const Tensor& tensor) const { return survey_->is_free(survey_, tensor.index()) != 0; }

  [[nodiscard]] std::optional<Tensor> find(std::string_view name) const {
    const std::uint64_t index = survey_->find(survey_, to_c(name));
    return index != unknown ? std::optional(tensors_.at(index)) : std::nullopt;
  }

  // As JSON.
  [[nodiscard]] std::optional<std::string_view> fact(std::string_view key) const {
    lens_str json{};
    return survey_->fact(survey_, to_c(key), &json) != 0 ? std::optional(view(json)) : std::nullopt;
  }

  [[nodiscard]] std::vector<Document> documents() const { return detail::documents_of(survey_); }

  [[nodiscard]] std::string_view read_file(const Tensor& beside, std::string_view name) const {
    return view(detail::call_for<lens_str>(survey_->read_file, survey_, beside.index(), to_c(name)));
  }

  [[nodiscard]] std::vector<std::string_view> read_tensors(const std::vector<std::uint64_t>& indexes) const {
    std::vector<lens_str> contents(indexes.size());
    call(survey_->read_tensors, survey_, indexes.data(), indexes.size(), contents.data());
    std::vector<std::string_view> views;
    for (const lens_str content : contents) views.push_back(view(content));
    return views;
  }

  void add(const WeightSpec& spec) {
    std::vector<lens_weight_part> parts(spec.parts.size());
    std::vector<const lens_weight_part*> pointers(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i] = {sizeof(lens_weight_part), spec.parts[i].true_dtype, spec.parts[i].tensor, to_c(spec.parts[i].tags)};
      pointers[i] = &parts[i];
    }
    const lens_weight weight{sizeof weight,
                             spec.flags,
                             to_c(spec.name),
                             to_c(spec.scheme),
                             static_cast<std::uint32_t>(spec.shape.size()),
                             spec.shape.data(),
                             pointers.data(),
                             pointers.size(),
                             to_c(spec.note),
                             spec.decode ? decode : nullptr,
                             spec.decode ? &decoders_->emplace_back(spec.decode) : nullptr};
    call(survey_->add_weight, survey_, &weight);
  }

  void add(const Finding& finding) {
    detail::with_c(finding, [&](const lens_finding* plain) { call(survey_->add_finding, survey_, plain); });
  }

 private:
  static lens_status decode(void* context, const lens_parts* parts, uint64_t first, size_t count, float* out,
                            const lens_sink* error) {
    return guard(error, [&] { (*static_cast<WeightSpec::Decode*>(context))(Parts(parts), first, {out, count}); });
  }

  const lens_survey* survey_;
  Decoders* decoders_;
  std::vector<Tensor> tensors_;
};

template <class Scheme>
lens_extension scheme() {
  std::int32_t order = 0;
  if constexpr (requires { Scheme::order; }) order = Scheme::order;
  const char* tags = nullptr;
  if constexpr (requires { Scheme::tags; }) {
    static const std::string declared = detail::words(Scheme::tags);
    tags = declared.c_str();
  }
  static const lens_scheme table{sizeof(lens_scheme),
                                 order,
                                 Scheme::id,
                                 Scheme::description,
                                 [](const lens_survey* plain, void** kept, const lens_sink* error) {
                                   return guard(error, [&] {
                                     auto* decoders = new Survey::Decoders();
                                     *kept = decoders;
                                     Survey survey(plain, *decoders);
                                     Scheme::recognise(survey);
                                   });
                                 },
                                 [](void* kept) { delete static_cast<Survey::Decoders*>(kept); },
                                 tags};
  return {LENS_EXT_SCHEME, &table};
}

}  // namespace lens
