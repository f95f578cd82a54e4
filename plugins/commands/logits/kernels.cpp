#include "kernels.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "commands/logits/kernels.cpp"
#include <hwy/foreach_target.h>
// Per target, so after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lens::logits::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<double>;
using Single = hn::CappedTag<double, 1>;

// A weight below exp(-680), or 5e-296, is zero. That keeps probabilities clear of subnormals, which are slow.
constexpr double lowest_exponent = -680;

// Below this, a series for exp(d) - 1 - d is good to 1e-13; above it, the plain difference is good to 1e-10.
constexpr double series_limit = 0.01;

std::size_t first_above(std::span<const double> values, double floor) {
  const Wide tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t i = 0;
  while (i + lanes <= values.size() && hn::AllTrue(tag, hn::Le(hn::LoadU(tag, &values[i]), hn::Set(tag, floor)))) {
    i += lanes;
  }
  while (i < values.size() && values[i] <= floor) ++i;
  return i;
}

// Takes a whole number of vectors.
template <class Tag>
HWY_INLINE double exponentiate_lanes(Tag tag, std::span<const double> logits, double peak, double* weights) {
  const auto lowest = hn::Set(tag, lowest_exponent);
  auto total = hn::Zero(tag);
  for (std::size_t i = 0; i < logits.size(); i += hn::Lanes(tag)) {
    const auto exponent = hn::Sub(hn::LoadU(tag, &logits[i]), hn::Set(tag, peak));
    const auto weight = hn::IfThenElseZero(hn::Ge(exponent, lowest), hn::Exp(tag, hn::Max(exponent, lowest)));
    hn::StoreU(weight, tag, weights + i);
    total = hn::Add(total, weight);
  }
  return hn::GetLane(hn::SumOfLanes(tag, total));
}

double exponentiate(std::span<const double> logits, double peak, double* weights) {
  const std::size_t whole = logits.size() - logits.size() % hn::Lanes(Wide());
  return exponentiate_lanes(Wide(), logits.first(whole), peak, weights) +
         exponentiate_lanes(Single(), logits.subspan(whole), peak, weights + whole);
}

// With d = log(q / p), KL is the sum of -p d, whose terms cancel and leave rounding errors. Both distributions sum to
// one, so it is also the sum of q - p - p d = p (exp(d) - 1 - d), whose terms are never negative.
template <class Tag, class Vector>
HWY_INLINE Vector kl_term(Tag tag, Vector p, Vector q, Vector d) {
  auto series = hn::Set(tag, 1.0 / 720);
  series = hn::MulAdd(series, d, hn::Set(tag, 1.0 / 120));
  series = hn::MulAdd(series, d, hn::Set(tag, 1.0 / 24));
  series = hn::MulAdd(series, d, hn::Set(tag, 1.0 / 6));
  series = hn::MulAdd(series, d, hn::Set(tag, 1.0 / 2));
  const auto near = hn::Mul(hn::Mul(p, series), hn::Mul(d, d));
  const auto far = hn::NegMulAdd(p, d, hn::Sub(q, p));
  const auto term = hn::IfThenElse(hn::Lt(hn::Abs(d), hn::Set(tag, series_limit)), near, far);
  // Where the reference is masked, d is infinite or NaN.
  return hn::IfThenElse(hn::Eq(p, hn::Zero(tag)), q, term);
}

template <class Tag>
HWY_INLINE Divergence diverge_lanes(Tag tag, const Softmax& reference, const Softmax& other, double log_total_ratio,
                                    std::size_t begin, std::size_t end) {
  const auto p_scale = hn::Set(tag, 1 / reference.total);
  const auto q_scale = hn::Set(tag, 1 / other.total);
  auto kl = hn::Zero(tag);
  auto abs_diff = hn::Zero(tag);
  for (std::size_t i = begin; i < end; i += hn::Lanes(tag)) {
    const auto p = hn::Mul(hn::LoadU(tag, reference.weights + i), p_scale);
    const auto q = hn::Mul(hn::LoadU(tag, other.weights + i), q_scale);
    const auto p_exponent = hn::Sub(hn::LoadU(tag, &reference.logits[i]), hn::Set(tag, reference.peak));
    const auto q_exponent = hn::Sub(hn::LoadU(tag, &other.logits[i]), hn::Set(tag, other.peak));
    const auto d = hn::Sub(hn::Sub(q_exponent, p_exponent), hn::Set(tag, log_total_ratio));
    kl = hn::Add(kl, kl_term(tag, p, q, d));
    // Not Abs(Sub(q, p)): fused with one of the products, that is not zero for equal inputs.
    abs_diff = hn::Max(abs_diff, hn::Sub(hn::Max(p, q), hn::Min(p, q)));
  }
  return {hn::GetLane(hn::SumOfLanes(tag, kl)), hn::GetLane(hn::MaxOfLanes(tag, abs_diff))};
}

Divergence diverge(const Softmax& reference, const Softmax& other) {
  const std::size_t size = reference.logits.size();
  const std::size_t whole = size - size % hn::Lanes(Wide());
  const double log_total_ratio = std::log(other.total / reference.total);
  const Divergence body = diverge_lanes(Wide(), reference, other, log_total_ratio, 0, whole);
  const Divergence tail = diverge_lanes(Single(), reference, other, log_total_ratio, whole, size);
  // Two weights on either side of the lowest can leave a sum just below zero.
  return {HWY_MAX(body.kl + tail.kl, 0.0), HWY_MAX(body.abs_diff, tail.abs_diff)};
}

}  // namespace lens::logits::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lens::logits {

HWY_EXPORT(first_above);
HWY_EXPORT(exponentiate);
HWY_EXPORT(diverge);

std::size_t first_above(std::span<const double> values, double floor) {
  return HWY_DYNAMIC_DISPATCH(first_above)(values, floor);
}

double exponentiate(std::span<const double> logits, double peak, double* weights) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(logits, peak, weights);
}

Divergence diverge(const Softmax& reference, const Softmax& other) {
  return HWY_DYNAMIC_DISPATCH(diverge)(reference, other);
}

}  // namespace lens::logits
#endif
