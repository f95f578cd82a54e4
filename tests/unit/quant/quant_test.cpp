#include <doctest/doctest.h>

#include <functional>

#include "commands/quant/patterns.hpp"
#include "commands/quant/steps.hpp"

namespace lens::quant {
namespace {

using Texts = std::vector<std::string>;

Texts patterns_for(const std::function<bool(std::string_view)>& is_wanted) {
  Texts names{"model.embed.weight", "model.norm.weight", "head.weight"};
  for (int layer = 0; layer < 12; ++layer) {
    for (const char* rest : {"attn.q_proj.weight", "attn.q_proj.bias", "attn.o_proj.weight", "mlp.up_proj.weight",
                             "mlp.gate.weight", "input_layernorm.weight"}) {
      names.push_back("model.layers." + std::to_string(layer) + "." + rest);
    }
  }
  Names wanted;
  Names unwanted;
  for (const std::string& name : names) (is_wanted(name) ? wanted : unwanted).push_back(name);
  return infer_patterns(wanted, unwanted);
}

Operand plain(const char* dtype, Shape shape = {4, 6}, const char* scheme = "") {
  Operand operand;
  operand.dtype_name = dtype;
  operand.dtype = dtype_named(dtype).value();
  operand.elements = 1;
  for (const std::uint64_t extent : shape) operand.elements *= extent;
  operand.shape = std::move(shape);
  operand.scheme = scheme;
  return operand;
}

TEST_CASE("a class with a simple rule gets one glob that says what its names share") {
  const auto with = [](const char* text) {
    return patterns_for([=](std::string_view name) { return name.find(text) != std::string_view::npos; });
  };
  CHECK(with("_proj.weight") == Texts{"model.layers.*.*.*_proj.weight"});
  CHECK(with(".attn.") == Texts{"model.layers.*.attn.*_proj.*"});
  CHECK(with("norm") == Texts{"**.*norm.weight"});
  CHECK(with("layers.3.") == Texts{"model.layers.3.**"});
  CHECK(with("head") == Texts{"head.weight"});
  CHECK(with("nowhere").empty());
}

TEST_CASE("a name too long to grow a glob from stands for itself") {
  const std::string name(100'000, '.');
  CHECK(infer_patterns({name}, {"a.b"}) == Texts{name});
}

TEST_CASE("the status follows from the two types") {
  CHECK(status_of(plain("BF16"), plain("BF16")) == Status::kept);
  CHECK(status_of(plain("F32"), plain("BF16")) == Status::downcast);
  CHECK(status_of(plain("BF16"), plain("F16")) == Status::downcast);
  CHECK(status_of(plain("BF16"), plain("F32")) == Status::upcast);
  CHECK(status_of(plain("BF16"), plain("I8")) == Status::quantized);
  CHECK(status_of(plain("F32"), plain("F32", {4, 6}, "nf4")) == Status::quantized);
  CHECK(status_of(plain("U8", {4, 6}, "nf4"), plain("U8", {4, 6}, "nf4")) == Status::kept);
  CHECK(status_of(plain("U8", {4, 6}, "nf4"), plain("BF16")) == Status::upcast);
}

TEST_CASE("a shape fits if it is transposed, flattened or padded") {
  const auto fit = [](Shape shape) { return fit_of(plain("F32", {2, 4, 6}), plain("F32", std::move(shape))); };
  CHECK(fit({2, 4, 6}) == Fit::same);
  CHECK(fit({2, 6, 4}) == Fit::transposed);
  CHECK(fit({8, 6}) == Fit::reshaped);
  CHECK(fit({2, 16, 16}) == Fit::padded);
  CHECK(fit({2, 3, 16}) == Fit::none);
  CHECK(fit({64, 64}) == Fit::none);
}

}  // namespace
}  // namespace lens::quant
