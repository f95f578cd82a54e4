#include "experts.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace lens::adapter {
namespace {

// A square stack lies as its neighbour does. The gate and up matrices, or the up matrix alone, have the longer output.
std::optional<bool> is_transposed_beside(const Module& module) {
  for (const auto& [leaf, tensor] : module.tensors) {
    if (has_word("gate_up_proj up_proj", leaf) && tensor->rank() == 3 && tensor->shape()[1] != tensor->shape()[2])
      return tensor->shape()[2] > tensor->shape()[1];
  }
  const auto down = module.tensors.find("down_proj");
  if (down == module.tensors.end() || down->second->rank() != 3 || down->second->shape()[1] == down->second->shape()[2])
    return std::nullopt;
  // The gate and up matrices together are square, so the experts are half as wide as the model.
  return down->second->shape()[2] > down->second->shape()[1];
}

std::vector<ExpertTensor> as_stack(const Module& module, const Member& stack, const Shape& matrix) {
  if (stack.rank() != 3) return {};
  const Shape stored(stack.shape().begin() + 1, stack.shape().end());
  const auto is_transposed = matrix[0] == matrix[1] ? is_transposed_beside(module) : stored != matrix;
  if (!is_transposed || stored != (*is_transposed ? Shape{matrix[1], matrix[0]} : matrix)) return {};
  return {{.tensor = &stack, .expert_count = stack.shape()[0], .is_transposed = *is_transposed}};
}

// transformers fuses them on loading, the gate first.
std::vector<ExpertTensor> one_by_one(const Base& model, const Module& module, std::string_view parameter,
                                     const Shape& matrix) {
  using Names = std::array<const char*, 2>;
  constexpr Names gate{"gate_proj", "w1"}, up{"up_proj", "w3"}, down{"down_proj", "w2"};
  if (!has_word("gate_up_proj up_proj down_proj", parameter)) return {};
  const std::vector<Names> parts =
      parameter == "gate_up_proj" ? std::vector{gate, up} : std::vector{parameter == "up_proj" ? up : down};
  std::vector<ExpertTensor> found;
  for (std::uint64_t expert = 0;; ++expert) {
    std::uint64_t rows = 0;
    for (const Names& names : parts) {
      for (const char* name : names) {
        const auto at = model.modules.find(fmt::format("{}.{}.{}", module.path, expert, name));
        const Member* weight = at != model.modules.end() ? at->second.weight : nullptr;
        if (weight == nullptr) continue;
        if (weight->rank() != 2 || weight->shape()[1] != matrix[1]) return {};
        found.push_back({weight, 0, expert, std::exchange(rows, rows + weight->shape()[0])});
      }
    }
    if (rows == matrix[0]) continue;
    for (ExpertTensor& one : found) one.expert_count = expert;
    return rows == 0 ? found : std::vector<ExpertTensor>();
  }
}

}  // namespace

std::vector<std::string> parameters_of(const Pair& pair, const Targets& targets) {
  const bool is_fused = leaf_of(pair.path) == "experts";
  if (!is_fused && targets.rejection(pair.path) == nullptr) return {};
  std::vector<std::string> paths = targets.parameters_in(pair.path);
  // PEFT turns targets that name single experts' matrices into these.
  if (is_fused && paths.empty()) return {pair.path + ".gate_up_proj", pair.path + ".down_proj"};
  return paths;
}

std::vector<ExpertTensor> expert_tensors(Base& model, const Pair& pair, std::string_view parameter) {
  const Module* module = model.find(pair.path);
  if (module == nullptr || pair.magnitude != nullptr || pair.bias != nullptr) return {};
  const auto stack = module->tensors.find(parameter);
  std::vector<ExpertTensor> found = stack != module->tensors.end()
                                        ? as_stack(*module, *stack->second, pair.matrix_shape())
                                        : one_by_one(model, *module, parameter, pair.matrix_shape());
  const std::uint64_t count = found.empty() ? 0 : found.front().expert_count;
  if (count == 0 || pair.down->shape()[0] % count != 0) found.clear();
  return found;
}

}  // namespace lens::adapter
