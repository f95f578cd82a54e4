#include "formats/dcp/megatron.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/json_walk/json_walk.hpp"

namespace dcp::megatron {
namespace {

constexpr std::size_t max_tracker_bytes = 32;
constexpr std::size_t max_config_bytes = 4096;
constexpr std::size_t max_integrity_bytes = 16 << 20;
// A stack may lack some of its slices, but its length is only a number in the file.
constexpr std::uint64_t max_slices_per_chunk = 64;

// Where the name of a stacked tensor lacks a number, and what the model's own state dict has there.
struct Stack {
  std::string_view saved;
  std::string_view before_number;
};
constexpr Stack layers{".layers.", ".layers."};
constexpr Stack experts{".experts.experts.", ".experts.local_experts."};

std::size_t find_unnumbered(const std::string& name, const Stack& stack) {
  for (auto at = name.find(stack.saved); at != std::string::npos; at = name.find(stack.saved, at + 1)) {
    const std::string_view rest = std::string_view(name).substr(at + stack.saved.size());
    if (!parse_number(rest.substr(0, rest.find('.')))) return at;
  }
  return std::string::npos;
}

// Megatron saves each slice of a stack in chunks of its own.
bool is_sliced(const Tensor& tensor) {
  const lens::Shape& shape = tensor.spec.shape;
  return shape.size() >= 2 && !tensor.chunks.empty() && shape[0] <= max_slices_per_chunk * tensor.chunks.size() &&
         std::ranges::all_of(tensor.chunks,
                             [&](const Chunk& chunk) { return chunk.extent[0] == 1 && chunk.origin[0] < shape[0]; });
}

void slice(Tensor tensor, const Stack& stack, std::vector<Tensor>& out) {
  const std::string name = '.' + tensor.spec.name;
  const std::size_t at = find_unnumbered(name, stack);
  if (at == std::string::npos || !is_sliced(tensor)) return out.push_back(std::move(tensor));
  const std::size_t first = out.size();
  const std::uint64_t count = tensor.spec.shape[0];
  tensor.spec.shape.erase(tensor.spec.shape.begin());
  for (std::uint64_t number = 0; number < count; ++number) {
    tensor.spec.name =
        fmt::format("{}{}{}.{}", name.substr(0, at), stack.before_number, number, name.substr(at + stack.saved.size()))
            .substr(1);
    out.push_back({tensor.spec, tensor.type});
  }
  for (Chunk& chunk : tensor.chunks) {
    Tensor& owner = out[first + chunk.origin[0]];
    chunk.origin.erase(chunk.origin.begin());
    chunk.extent.erase(chunk.extent.begin());
    owner.chunks.push_back(std::move(chunk));
  }
}

// {"algorithm": "sha256", "files": {name: hash}}
struct Integrity final : json_walk::Visitor {
  void visit(const json_walk::Value& value) override {
    if (value.depth == 1) in_files = value.key == "files";
    if (value.depth == 1 && value.key == "algorithm") is_sha256 = value.text == "sha256";
    if (value.depth == 2 && in_files && value.type == json_walk::Type::string)
      files.emplace_back(value.key, value.text);
  }

  bool in_files = false;
  bool is_sha256 = false;
  std::vector<std::pair<std::string, std::string>> files;
};

bool is_flat_buffer(const Tensor& tensor) {
  return tensor.spec.shape.size() == 1 && !tensor.chunks.empty() &&
         tensor.spec.name.find("optimizer.distributed.dp_group_idx_") != std::string::npos;
}

// Overlaps, and chunks past the end, are left for the host to find.
void close_gaps(Tensor& buffer) {
  std::ranges::sort(buffer.chunks, {}, &Chunk::origin);
  std::uint64_t end = 0;
  std::uint64_t padding = 0;
  for (Chunk& chunk : buffer.chunks) {
    if (chunk.origin[0] > end) padding += chunk.origin[0] - end;
    end = std::max(end, chunk.origin[0] + chunk.extent[0]);
    chunk.origin[0] -= padding;
  }
  buffer.spec.shape[0] = std::min(end, std::max(buffer.spec.shape[0], padding)) - padding;
}

}  // namespace

std::optional<std::string> latest_iteration(const Folder& run) {
  const auto tracker = run.guess(tracker_name);
  if (!tracker) return std::nullopt;
  std::string text = tracker->read_some(0, max_tracker_bytes);
  text.erase(text.find_last_not_of(" \r\n") + 1);
  if (const auto iteration = parse_number(text)) return fmt::format("iter_{:07}", *iteration);
  return text == "release" ? std::optional(text) : std::nullopt;
}

bool wrote(const Folder& folder) {
  const auto config = folder.guess("metadata.json");
  return config && config->read_some(0, max_config_bytes).find("\"sharded_backend\"") != std::string::npos;
}

void add_common_state(Plan& plan, const Folder& folder) {
  if (std::ranges::any_of(plan.objects,
                          [](const Object& object) { return object.name.starts_with("common_state/"); })) {
    return;
  }
  const std::string path = "common.pt";
  const auto source = folder.open(path);
  const std::uint64_t size = source ? source->size() : 0;
  plan.objects.push_back({"common", {static_cast<std::uint32_t>(plan.files.size()), Coding::archive, 0, size}});
  plan.files.push_back({path, size, source});
}

void add_digests(const Folder& folder, lens::Catalog& catalog) {
  const auto file = folder.guess("integrity.json");
  Integrity integrity;
  if (!file || json_walk::walk(file->read_some(0, max_integrity_bytes), integrity) || !integrity.is_sha256) return;
  for (const auto& [name, digest] : integrity.files) {
    if (name.find('/') != std::string::npos || name == "..") continue;
    if (const auto listed = folder.guess(name)) catalog.add_sha256(*listed, digest);
  }
}

void unstack(Plan& plan) {
  for (const Stack& stack : {layers, experts}) {
    std::vector<Tensor> sliced;
    for (Tensor& tensor : plan.tensors) slice(std::move(tensor), stack, sliced);
    plan.tensors = std::move(sliced);
  }
  for (Tensor& tensor : plan.tensors) {
    if (is_flat_buffer(tensor)) close_gaps(tensor);
  }
}

}  // namespace dcp::megatron
