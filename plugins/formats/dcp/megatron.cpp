#include "formats/dcp/megatron.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "lib/json_walk/json.hpp"

namespace dcp::megatron {
namespace {

constexpr std::size_t max_tracker_bytes = 32;
constexpr std::size_t max_json_bytes = 16 << 20;
constexpr std::string_view config_name = "metadata.json";
constexpr std::string_view common_name = "common.pt";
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

// Reports what Python would refuse.
json_walk::Json read_json(const Folder& folder, std::string_view name, const lens::Source& file,
                          lens::Catalog& catalog) {
  catalog.add_file(folder.path_of(name), LENS_FILE_PART);
  if (file.size() > max_json_bytes) {
    catalog.add_unchecked(fmt::format("{} is above the limit of {} MiB for JSON", file.name(), max_json_bytes >> 20));
    return {};
  }
  std::optional<json_walk::SyntaxError> error;
  json_walk::Json json = json_walk::Json::parse(file.read(0, file.size()), &error);
  if (error && error->is_limit) {
    catalog.add_unchecked(fmt::format("{} is not read: {}", file.name(), error->cause));
  } else if (error) {
    catalog.add(lens::Finding{.rule = error->ends_early ? lens::rule_id::truncated : lens::rule_id::malformed,
                              .message = "the file is not JSON: " + error->cause,
                              .file = file.name(),
                              .offset_bytes = error->offset_bytes});
  }
  return json;
}

bool has_object(const Plan& plan, std::string_view part_of_name) {
  return std::ranges::any_of(plan.objects,
                             [&](const Object& object) { return object.name.find(part_of_name) != std::string::npos; });
}

bool has_common_object(const Plan& plan) { return has_object(plan, "common_state/shard_"); }

// Other programs have a metadata.json too, so a lost or damaged one counts only beside what else Megatron writes.
bool shows_megatron(const Plan& plan, const Folder& folder, const std::optional<lens::Source>& config) {
  const std::string text = config ? config->read_some(0, max_json_bytes) : "";
  if (text.find("\"sharded_backend\"") != std::string::npos || has_common_object(plan)) return true;
  const bool is_damaged = config && folder.is_listed() && !json_walk::Json::parse(text);
  return (is_damaged || has_object(plan, "/shard_")) && folder.guess(common_name);
}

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

std::optional<std::string> named_iteration(const lens::Source& tracker) {
  std::string text = tracker.read_some(0, max_tracker_bytes);
  text.erase(text.find_last_not_of(" \t\r\n") + 1).erase(0, text.find_first_not_of(" \t\r\n"));
  if (const auto iteration = parse_number(text)) return fmt::format("iter_{:07}", *iteration);
  return text == "release" ? std::optional(text) : std::nullopt;
}

bool is_iteration(std::string_view name) {
  return name == "release" || (name.starts_with("iter_") && parse_number(name.substr(5)));
}

bool check_config(const Plan& plan, const Folder& folder, lens::Catalog& catalog) {
  const auto config = folder.guess(config_name);
  if (!shows_megatron(plan, folder, config)) return false;
  if (!config) {
    catalog.add(lens::Finding{.rule = lens::rule_id::unfinished_save,
                              .message = fmt::format("there is no {}, which Megatron writes last", config_name),
                              .file = folder.name_of(config_name)});
  } else if (const auto json = read_json(folder, config_name, *config, catalog);
             json && json["sharded_backend"].text().empty()) {
    catalog.add(lens::Finding{
        .rule = lens::rule_id::malformed, .message = "it names no sharded_backend", .file = config->name()});
  }
  return true;
}

void add_common_state(Plan& plan, const Folder& folder) {
  if (has_common_object(plan)) return;
  const auto source = folder.open(common_name);
  const std::uint64_t size = source ? source->size() : 0;
  plan.objects.push_back({"common", {static_cast<std::uint32_t>(plan.files.size()), Coding::archive, 0, size}});
  plan.files.push_back({std::string(common_name), size, source});
}

void add_digests(const Folder& folder, lens::Catalog& catalog) {
  constexpr std::string_view name = "integrity.json";
  const auto file = folder.guess(name);
  // Some servers answer every name with a page.
  if (!file || (!folder.is_listed() && file->read_some(0, 1) == "<")) return;
  const json_walk::Json integrity = read_json(folder, name, *file, catalog);
  if (integrity["algorithm"].text() != "sha256") return;
  for (const json_walk::Json& digest : integrity["files"].members()) {
    if (digest.text().empty() || digest.key().find('/') != std::string::npos || digest.key() == "..") continue;
    if (const auto listed = folder.guess(digest.key())) catalog.add_sha256(*listed, digest.text());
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
