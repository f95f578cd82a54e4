#include <doctest/doctest.h>

#include <random>

#include "commands/diff/constants.hpp"
#include "lib/alignment/alignment.hpp"
#include "lib/folding/fold.hpp"

namespace lens::diff {
namespace {

using Names = std::vector<std::string>;

std::vector<alignment::Item> items(const Names& names) {
  std::vector<alignment::Item> all;
  for (const std::string& name : names) all.push_back({name, name, all.size()});
  return all;
}

// Such as `a=module.a b= =c`.
std::string aligned(const Names& base, const Names& other) {
  std::string text;
  for (const alignment::Match& match : alignment::match(items(base), items(other))) {
    text += (text.empty() ? "" : " ") + (match.base != unknown ? match.name : "") + "=" + match.other_name;
  }
  return text;
}

std::string folded(const Names& names) {
  std::string text;
  for (const folding::Folded& line : folding::fold(names)) text += (text.empty() ? "" : " ") + line.text;
  return text;
}

Constants constants_of(const std::vector<double>& base, const std::vector<double>& other, lens_dtype dtype) {
  Constants first;
  Constants rest;
  first.update(std::span(base).first(1), std::span(other).first(1), Rounding(dtype, dtype));
  rest.update(std::span(base).subspan(1), std::span(other).subspan(1), Rounding(dtype, dtype));
  first.merge(rest);
  return first;
}

TEST_CASE("exact names go first") {
  CHECK(aligned({"w"}, {"module.w", "w"}) == "w=w =module.w");
  CHECK(aligned({"model.w", "w"}, {"module.w", "module.model.w"}) == "model.w=module.model.w w=module.w");
  CHECK(aligned({"a"}, {"ema.a", "model.a"}) == "a=model.a =ema.a");
}

TEST_CASE("a prefix counts only if it is common and on one side") {
  CHECK(aligned({"a", "b"}, {"bert.a", "bert.b", "head"}) == "a=bert.a b=bert.b =head");
  CHECK(aligned({"a", "b", "bias"}, {"a", "b", "head.bias"}) == "a=a b=b bias= =head.bias");
  CHECK(aligned({"w", "fc.b"}, {"fc.w", "fc.b"}) == "w= fc.b=fc.b =fc.w");
  CHECK(aligned({"w"}, {"layers.0.w"}) == "w= =layers.0.w");
}

TEST_CASE("two claims to one name are an error") {
  CHECK_THROWS_AS(aligned({"w"}, {"module.w", "_orig_mod.w"}), Error);
  CHECK_THROWS_AS(aligned({"student.w", "teacher.w"}, {"w"}), Error);
}

TEST_CASE("natural order") {
  const Names sorted{"", "a", "a01", "a1", "a1b", "a2", "a10", "a99999999999999999999999", "b"};
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    for (std::size_t j = 0; j < sorted.size(); ++j) CHECK(alignment::natural_less(sorted[i], sorted[j]) == (i < j));
  }
}

TEST_CASE("folding stands for exactly its names") {
  CHECK(folded({"h.10.w", "h.0.w", "h.2.w", "h.1.w", "norm"}) == "h.[0-2,10].w norm");
  CHECK(folded({"h.0.e.0", "h.0.e.1", "h.1.e.0", "h.1.e.1", "h.2.e.0"}) == "h.[0-1].e.[0-1] h.2.e.0");
  CHECK(folded({"h.01", "h.02", "fc1", "fc2"}) == "fc1 fc2 h.01 h.02");
}

TEST_CASE("a constant is found through rounding, and one wrong element refutes it") {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const double constant : {0.1, -3.0, 45.25, 1.001, 1e-3}) {
    std::vector<double> base;
    std::vector<double> shifted;
    std::vector<double> scaled;
    for (int i = 0; i < 500; ++i) {
      base.push_back(i % 50 == 0 ? 0 : normal(random));
      shifted.push_back(static_cast<float>(base.back() + constant));
      scaled.push_back(static_cast<float>(base.back() * constant));
    }
    CHECK(constants_of(base, shifted, LENS_F32).offset().value_or(0) == constant);
    CHECK(constants_of(base, scaled, LENS_F32).scale().value_or(0) == constant);
    shifted[100] += 1e-4;
    scaled[100] += 1e-20;
    CHECK(!constants_of(base, shifted, LENS_F32).offset());
    CHECK(!constants_of(base, scaled, LENS_F32).scale());
  }
}

TEST_CASE("integers have no rounding, and the identity is no explanation") {
  CHECK(constants_of({1, 2, 0}, {3, 6, 0}, LENS_I32).scale().value_or(0) == 3);
  CHECK(!constants_of({1, 2, 0}, {3, 6, 1}, LENS_I32).scale());
  CHECK(!constants_of({0x1p60, 0x1p61}, {0x1p61, 0x1p62}, LENS_I64).scale());
  CHECK(!constants_of({1, 1}, {1 + 0x1p-7, 1 + 0x1p-7}, LENS_BF16).offset());
  CHECK(!constants_of({1, 2}, {0, 0}, LENS_F32).scale());
}

}  // namespace
}  // namespace lens::diff
