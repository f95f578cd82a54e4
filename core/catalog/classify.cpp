#include "catalog/classify.hpp"

#include <lens/vocabulary/metadata.hpp>
#include <nlohmann/json.hpp>
#include <numeric>
#include <unordered_map>

#include "plugins/tensor_infos.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

struct Results {
  Checkpoint& checkpoint;
  const std::vector<std::size_t>& indexes;
  std::vector<bool> is_set;
  std::string complaint = {};
};

void set_class(void* context, std::size_t index, const lens_class* reported) {
  Results& results = *static_cast<Results*>(context);
  const lens_class result = reported != nullptr ? widened(reported) : lens_class{};
  const auto* bucket = std::ranges::find(bucket_names, view(result.bucket));
  const auto* component = std::ranges::find(component_names, view(result.component));
  if (index >= results.is_set.size() || bucket == bucket_names.end() || component == component_names.end()) {
    results.complaint =
        fmt::format("it gave the unknown class '{}', '{}'", view(result.bucket), view(result.component));
  } else if (!results.is_set[index]) {
    results.is_set[index] = true;
    Tensor& tensor = results.checkpoint.at(results.indexes[index]);
    tensor.bucket = Label(bucket);
    tensor.component = Label(component);
    tensor.role = results.checkpoint.intern(view(result.role));
    tensor.tags = results.checkpoint.intern(view(result.tags));
    tensor.layer = result.layer;
  }
}

// What a format knows of a tensor whose name says little. See `document_name::classes`.
struct DeclaredClass {
  Tensor* tensor;
  std::string like;
  std::string bucket;
  std::string component;
  std::string tags;
};

std::vector<DeclaredClass> declared_classes(Checkpoint& checkpoint) {
  std::vector<DeclaredClass> classes;
  std::unordered_map<std::string_view, Tensor*> tensors;
  for (const DocumentEntry& document : checkpoint.documents) {
    if (document.name != document_name::classes) continue;
    if (tensors.empty()) {
      for (Tensor& tensor : checkpoint.tensors) tensors.emplace(tensor.name, &tensor);
    }
    const nlohmann::json entries = nlohmann::json::parse(document.json, nullptr, false);
    if (!entries.is_object()) continue;
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      const auto text = [&](const char* key) {
        const auto value = entry->find(key);
        return value != entry->end() && value->is_string() ? value->get<std::string>() : std::string();
      };
      const auto found = tensors.find(document.prefix + entry.key());
      if (found == tensors.end() || found->second->part_of != no_tensor) continue;
      const std::string like = text("like");
      classes.push_back(
          {found->second, like.empty() ? "" : document.prefix + like, text("bucket"), text("component"), text("tags")});
    }
  }
  return classes;
}

// Classifiers see such a tensor under the name that it stands for. A second call undoes the first.
void exchange_names(std::vector<DeclaredClass>& classes) {
  for (DeclaredClass& declared : classes) {
    if (!declared.like.empty()) std::swap(declared.like, declared.tensor->name);
  }
}

// The numbers in a made-up name count no layers, so the tensor has no peers.
void apply_classes(Checkpoint& checkpoint, const std::vector<DeclaredClass>& classes) {
  for (const DeclaredClass& declared : classes) {
    const auto* bucket = std::ranges::find(bucket_names, declared.bucket);
    const auto* component = std::ranges::find(component_names, declared.component);
    Tensor& tensor = *declared.tensor;
    if (bucket == bucket_names.end() || component == component_names.end()) {
      tensor.tags =
          checkpoint.intern(fmt::format("{}{}{}", tensor.tags, tensor.tags.empty() ? "" : " ", declared.tags));
      continue;
    }
    tensor.bucket = Label(bucket);
    tensor.component = Label(component);
    tensor.tags = checkpoint.intern(declared.tags);
    tensor.role = checkpoint.intern(tensor.name);
    tensor.layer = unknown;
  }
}

// Parts are not classified by their own names: their scheme knows what they are.
void classify_parts(Checkpoint& checkpoint) {
  for (const Tensor& weight : checkpoint.derived) {
    for (const std::size_t index : weight.derivation->inputs) {
      Tensor& part = checkpoint.tensors[index];
      const bool holds_codes = index == weight.derivation->inputs.front();
      part.bucket = holds_codes ? weight.bucket : checkpoint.intern(bucket::quant_scale);
      if (holds_codes) part.tags = checkpoint.intern(fmt::format("{} {}", part.tags, weight.tags));
      part.component = weight.component;
      part.layer = weight.layer;
      // Stored codes are peers only of codes, and each kind of scale of its own kind.
      const std::size_t shared = std::ranges::mismatch(part.name, weight.name).in1 - part.name.begin();
      part.role = checkpoint.intern(
          fmt::format("{} {} {} {}", weight.role, weight.scheme, part.dtype_name, part.name.substr(shared)));
    }
  }
}

// A folder mixes formats, so that of the tensor's own file counts.
bool is_in_format(const Checkpoint& checkpoint, std::size_t index, const std::vector<std::string>& formats) {
  const Tensor& tensor = checkpoint.at(index);
  return contains(formats, (tensor.derivation ? checkpoint.at(checkpoint.roots_of(index).front()) : tensor).format);
}

// Backwards, so that the first entry to give a field has the last word on it.
void apply_overrides(Checkpoint& checkpoint, const std::vector<BucketOverride>& overrides, unsigned workers) {
  for (auto entry = overrides.rbegin(); entry != overrides.rend(); ++entry) {
    const Label bucket = checkpoint.intern(entry->bucket.value_or(""));
    const Label component = checkpoint.intern(entry->component.value_or(""));
    const Label tags = checkpoint.intern(entry->tags.value_or(""));
    parallel_for_tensors(checkpoint.tensors.size() + checkpoint.derived.size(), workers, [&](std::size_t i) {
      Tensor& tensor = checkpoint.at(i);
      if (!entry->formats.empty() && !is_in_format(checkpoint, i, entry->formats)) return;
      if (!any_matches(entry->names, tensor.name)) return;
      if (entry->bucket) tensor.bucket = bucket;
      if (entry->component) tensor.component = component;
      if (entry->tags) tensor.tags = tags;
    });
  }
}

bool counts_globally(const Tensor& tensor, const Selection& selection) {
  // The codes of a quantized weight are not on the scale of the other weights.
  return tensor.is_floating() && tensor.part_of == no_tensor && !tensor.is_alias() && tensor.bucket != bucket::buffer &&
         tensor.bucket != bucket::quant_scale &&
         (tensor.bucket == bucket::optimizer ? selection.optimizer == OptimizerState::counted : !tensor.is_side);
}

// When only the second name of a tied pair is selected, that name stands for the data in this run.
void promote_selected_aliases(std::vector<Tensor>& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].is_alias()) continue;
    Tensor& original = tensors[tensors[i].alias_of];
    if (original.is_alias()) {
      tensors[i].alias_of = original.alias_of;
    } else if (tensors[i].selected && !original.selected) {
      original.alias_of = i;
      tensors[i].alias_of = no_tensor;
    }
  }
  for (Tensor& tensor : tensors) {
    if (tensor.is_alias() && tensors[tensor.alias_of].is_alias()) tensor.alias_of = tensors[tensor.alias_of].alias_of;
  }
}

}  // namespace

void classify(Checkpoint& checkpoint, const Registry& registry, const std::vector<BucketOverride>& overrides,
              unsigned workers) {
  const std::vector<const ClassifierOffer*> classifiers = registry.classifiers();
  // Rules match on buckets, so they would all pass without having looked.
  if (classifiers.empty())
    throw plugin_error("no plugin classifies tensors. Reinstall lens; `lens plugins` shows what it has.");
  std::vector<std::size_t> indexes(checkpoint.tensors.size() + checkpoint.derived.size());
  std::iota(indexes.begin(), indexes.end(), 0);
  if (!checkpoint.derived.empty())
    std::erase_if(indexes, [&](std::size_t i) { return checkpoint.at(i).part_of != no_tensor; });
  std::vector<DeclaredClass> declared = declared_classes(checkpoint);
  exchange_names(declared);
  const TensorInfos infos(checkpoint, indexes, workers);
  Results results{checkpoint, indexes, std::vector<bool>(indexes.size())};
  const lens_class_sink sink{&results, set_class};
  for (const ClassifierOffer* classifier : classifiers) {
    classifier->plugin->call(classifier->table.classify, infos.pointers().data(), infos.pointers().size(), &sink);
    if (!results.complaint.empty()) throw classifier->plugin->fault(results.complaint);
  }
  exchange_names(declared);
  apply_classes(checkpoint, declared);
  classify_parts(checkpoint);
  apply_overrides(checkpoint, overrides, workers);
  for (Tensor& weight : checkpoint.derived)
    weight.tags = checkpoint.intern(fmt::format("{}{}{}", weight.tags, weight.tags.empty() ? "" : " ", tag::decoded));
}

void select(Checkpoint& checkpoint, const Selection& selection, unsigned workers) {
  parallel_for_tensors(checkpoint.tensors.size() + checkpoint.derived.size(), workers, [&](std::size_t i) {
    Tensor& tensor = checkpoint.at(i);
    tensor.included = selection.include.empty() || any_matches(selection.include, tensor.name);
    tensor.excluded =
        any_matches(selection.exclude, tensor.name) ||
        ((tensor.bucket == bucket::optimizer || tensor.is_side) && selection.optimizer == OptimizerState::skipped);
    tensor.selected = tensor.included && !tensor.excluded;
    tensor.in_global = counts_globally(tensor, selection);
  });
}

void settle_selection(Checkpoint& checkpoint, const Selection& selection, unsigned workers) {
  std::vector<Tensor>& tensors = checkpoint.tensors;
  for (const Tensor& weight : checkpoint.derived) {
    for (const std::size_t part : weight.derivation->inputs)
      tensors[part].selected |= weight.selected && !tensors[part].excluded;
  }
  const auto is_tied = [&](std::size_t i) { return tensors[i].is_alias(); };
  if (!indexes_where(tensors.size(), workers, is_tied).empty()) promote_selected_aliases(tensors);
  parallel_for_tensors(tensors.size(), workers,
                       [&](std::size_t i) { tensors[i].in_global = counts_globally(tensors[i], selection); });
  if (tensors.empty()) return;
  if (std::ranges::none_of(tensors, &Tensor::selected)) {
    throw usage_error(
        fmt::format("no tensor of {} is selected, so nothing would be checked. Its names are like '{}'; in a "
                    "glob, * stops at a dot and ** does not.",
                    checkpoint.target, tensors[tensors.size() / 2].name));
  }
}

}  // namespace lens::core
