#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "formats/dcp/metadata.hpp"

namespace dcp {
namespace {

void drop_repeated_chunks(std::vector<Chunk>& chunks) {
  const auto box = [](const Chunk& chunk) { return std::tie(chunk.origin, chunk.extent); };
  std::ranges::stable_sort(chunks, {}, box);
  const auto is_same = [&](const Chunk& a, const Chunk& b) { return box(a) == box(b); };
  chunks.erase(std::unique(chunks.begin(), chunks.end(), is_same), chunks.end());
}

class Merger {
 public:
  explicit Merger(Plan& plan) : plan_(plan) {}

  void add(Plan rank) {
    std::unordered_map<const lens::Finding*, lens::Finding*> findings{{nullptr, nullptr}};
    for (lens::Finding& finding : rank.findings) findings[&finding] = plan_.report(std::move(finding));
    if (plan_.cause_of_gaps == nullptr) plan_.cause_of_gaps = findings[rank.cause_of_gaps];
    std::vector<std::uint32_t> files;
    for (DataFile& file : rank.files) files.push_back(add_file(std::move(file)));
    const auto renumber = [&](Item& item) {
      item.fault = findings[item.fault];
      if (item.fault == nullptr) item.file = files[item.file];
    };
    for (Object& object : rank.objects) {
      renumber(object.item);
      object.is_repeat = !objects_.insert(object.name).second;
      plan_.objects.push_back(std::move(object));
    }
    for (Tensor& tensor : rank.tensors) {
      for (Chunk& chunk : tensor.chunks) renumber(chunk.item);
      add_tensor(std::move(tensor));
    }
  }

 private:
  std::uint32_t add_file(DataFile file) {
    const auto [entry, is_new] = files_.try_emplace(file.path, static_cast<std::uint32_t>(plan_.files.size()));
    if (is_new) plan_.files.push_back(std::move(file));
    return entry->second;
  }

  void add_tensor(Tensor tensor) {
    const auto [entry, is_new] = tensors_.try_emplace(tensor.spec.name, plan_.tensors.size());
    if (is_new) return plan_.tensors.push_back(std::move(tensor));
    Tensor& known = plan_.tensors[entry->second];
    if (known.spec.state == LENS_TENSOR_LOST) return;
    if (known.spec.shape != tensor.spec.shape || known.spec.dtype != tensor.spec.dtype) return report_conflict(known);
    if (tensor.spec.state != LENS_TENSOR_STORED) known.spec = std::move(tensor.spec);
    std::ranges::move(tensor.chunks, std::back_inserter(known.chunks));
  }

  void report_conflict(Tensor& tensor) {
    if (conflict_ == nullptr) {
      conflict_ = plan_.report({lens::rule_id::malformed, "ranks disagree about the shape or dtype of a tensor",
                                "The folder may mix the files of two saves. Save again into an empty folder."});
    }
    conflict_->tensors.push_back(tensor.spec.name);
    tensor.spec.state = LENS_TENSOR_LOST;
    tensor.chunks.clear();
  }

  Plan& plan_;
  std::unordered_map<std::string, std::uint32_t> files_;
  std::unordered_map<std::string, std::size_t> tensors_;
  std::unordered_set<std::string> objects_;
  lens::Finding* conflict_ = nullptr;
};

}  // namespace

Plan merge(std::vector<Plan> ranks) {
  Plan plan;
  Merger merger(plan);
  for (Plan& rank : ranks) merger.add(std::move(rank));
  for (Tensor& tensor : plan.tensors) drop_repeated_chunks(tensor.chunks);
  return plan;
}

}  // namespace dcp
