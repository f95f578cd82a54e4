#include "catalog/schemes.hpp"

#include "model/geometry.hpp"
#include "plugins/tensor_infos.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

constexpr std::uint64_t max_tensor_bytes = 64 << 10;
constexpr std::uint64_t max_file_bytes = 64 << 20;

// The host's side of `lens_survey`.
class SchemeView {
 public:
  SchemeView(Checkpoint& checkpoint, unsigned workers, ReadWhole read_whole)
      : checkpoint_(checkpoint),
        infos_(TensorInfos::of_members(checkpoint, workers)),
        workers_(workers),
        read_whole_(read_whole) {
    abi_ = {sizeof abi_,
            this,
            infos_.pointers().data(),
            infos_.pointers().size(),
            [](const lens_survey* self, lens_str name) { return from(self).find(view(name)); },
            [](const lens_survey* self, size_t tensor) -> int { return from(self).is_free(tensor); },
            [](const lens_survey* self, lens_str key, lens_str* json) -> int {
              for (const MetadataEntry& entry : from(self).checkpoint_.metadata) {
                if (entry.key != view(key)) continue;
                *json = to_c(entry.json);
                return 1;
              }
              return 0;
            },
            guarded([](SchemeView& self, size_t beside, lens_str name, lens_str* content) {
              *content = to_c(self.read_file(beside, view(name)));
            }),
            guarded([](SchemeView& self, const uint64_t* tensors, size_t count, lens_str* contents) {
              self.read_tensors({tensors, count}, contents);
            }),
            guarded([](SchemeView& self, const lens_weight* weight) { self.add_weight(widened(weight)); }),
            guarded([](SchemeView& self, const lens_finding* finding) { self.add_finding(Finding::from(finding)); }),
            [](const lens_survey* self, size_t index, lens_document* out) {
              describe_document(from(self).checkpoint_, index, *out);
            }};
  }
  SchemeView(const SchemeView&) = delete;
  SchemeView& operator=(const SchemeView&) = delete;

  void ask(const SchemeOffer& scheme) {
    plugin_ = scheme.plugin;
    void* decoders = nullptr;
    std::optional<Error> failure;
    try {
      plugin_->call(scheme.table.recognise, &abi_, &decoders);
    } catch (const Error& error) {
      failure = error;
    }
    checkpoint_.open->readers.emplace_back(decoders, scheme.table.close);
    if (!failure) return;
    if (failure->status() != LENS_DAMAGED) throw *failure;
    checkpoint_.findings.push_back(
        {.rule = rule_id::malformed, .message = failure->what(), .file = checkpoint_.target});
  }

 private:
  static SchemeView& from(const lens_survey* abi) { return *static_cast<SchemeView*>(abi->host_data); }

  std::uint64_t find(std::string_view name) {
    for (std::size_t i = by_name_.empty() ? 0 : checkpoint_.tensors.size(); i < checkpoint_.tensors.size(); ++i) {
      by_name_.emplace(checkpoint_.tensors[i].name, i);
    }
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? unknown : found->second;
  }

  [[nodiscard]] bool is_free(std::size_t index) const {
    return index < checkpoint_.tensors.size() && checkpoint_.tensors[index].part_of == no_tensor;
  }

  // The host words `unread-tensor` itself, for the tensors that are selected.
  void add_finding(Finding finding) {
    if (finding.rule != rule_id::unread_tensor) return checkpoint_.findings.push_back(std::move(finding));
    for (const std::string& name : finding.tensors) {
      const std::uint64_t index = find(name);
      if (index == unknown || !checkpoint_.tensors[index].is_readable()) continue;
      checkpoint_.tensors[index].state = TensorState::undecodable;
      checkpoint_.tensors[index].note = finding.message;
    }
  }

  static std::string content_of(Source& file) {
    std::string content(file.size() <= max_file_bytes ? file.size() : 0, '\0');
    file.read(0, reinterpret_cast<std::byte*>(content.data()), content.size());
    return content;
  }

  std::string_view read_file(std::size_t beside, std::string_view name) {
    const std::vector<Piece>& pieces = checkpoint_.tensors.at(beside).pieces;
    const FileSource* neighbour = pieces.empty() ? nullptr : pieces.front().storage->declared().in_file().file;
    if (neighbour == nullptr || name.find('/') != std::string_view::npos) return {};
    if (const MemberSource* member = pieces.front().storage->declared().in_named_file().member) {
      Source* file = member->beside(name);
      if (file == nullptr) return {};
      const auto [entry, is_new] = files_.try_emplace(std::string(file->name()));
      if (is_new) entry->second = content_of(*file);
      return entry->second;
    }
    Targets& targets = checkpoint_.open->targets;
    const auto [address, is_new_neighbour] = address_of_.try_emplace(neighbour);
    if (is_new_neighbour) address->second = targets.address_of(*neighbour);
    const auto [entry, is_new] = files_.try_emplace(targets.transport().join(address->second, false, name));
    if (!is_new) return entry->second;
    try {
      entry->second = content_of(targets.open(entry->first));
    } catch (const Error& error) {
      // An address signed for one file, or a bucket that cannot be listed, refuses what merely is not there.
      if (error.status() != LENS_NOT_FOUND && error.status() != LENS_DENIED) throw;
    }
    return entry->second;
  }

  void read_tensors(std::span<const std::uint64_t> tensors, lens_str* contents) {
    const std::size_t first = contents_.size();
    contents_.resize(first + tensors.size());
    parallel_for(tensors.size(), checkpoint_.open->targets.useful_threads(workers_), [&](std::size_t i) {
      const Tensor& tensor = checkpoint_.tensors.at(tensors[i]);
      const bool is_small =
          tensor.is_readable() && tensor.element_count <= max_tensor_bytes / traits(tensor.dtype).bytes;
      contents[i] = to_c(contents_[first + i] = is_small ? read_whole_(tensor) : "");
    });
  }

  void add_weight(const lens_weight& declared) {
    Tensor weight{.name = copied(declared.name),
                  .dtype = LENS_F32,
                  .state = declared.decode != nullptr ? TensorState::stored : TensorState::undecodable,
                  .shape = Shape(declared.shape, declared.shape + declared.rank),
                  .note = copied(declared.note),
                  .scheme = checkpoint_.intern(view(declared.scheme))};
    weight.element_count = element_count(weight.shape);
    Derivation derivation{.inputs = {},
                          .scheme = plugin_,
                          .decode = declared.decode,
                          .context = declared.context,
                          .is_scattered = (declared.flags & LENS_WEIGHT_SCATTERED) != 0};
    std::uint64_t stored_bytes = 0;
    for (std::size_t i = 0; i < declared.part_count; ++i) {
      const bool is_packed = i == 0 && (declared.flags & LENS_WEIGHT_PACKED) != 0;
      const lens_weight_part part = widened(declared.parts[i]);
      stored_bytes += take_part(part, is_packed).stored_bytes();
      derivation.inputs.push_back(part.tensor);
    }
    if (derivation.inputs.empty() || declared.rank > LENS_MAX_RANK)
      throw plugin_error("a weight has no parts, or too many axes");
    // A shape may come from the file, and no scheme stores a value in less than a bit.
    if (weight.state == TensorState::stored && weight.element_count / 8 > stored_bytes) {
      weight.state = TensorState::undecodable;
      weight.note = std::string("its declared shape has more values than its stored bytes can hold");
    }
    weight.dtype_name = checkpoint_.tensors[derivation.inputs.front()].dtype_name;
    weight.derivation = std::make_shared<Derivation>(std::move(derivation));
    checkpoint_.derived.push_back(std::move(weight));
  }

  const Tensor& take_part(const lens_weight_part& part, bool is_packed) {
    if (!is_free(part.tensor)) throw plugin_error("a weight's part is no free tensor");
    Tensor& tensor = checkpoint_.tensors[part.tensor];
    if (part.true_dtype != 0 && tensor.dtype != 0) {
      if (!is_dtype(part.true_dtype) || traits(part.true_dtype).bytes != traits(tensor.dtype).bytes ||
          tensor.callbacks) {
        throw plugin_error(fmt::format("the true dtype of '{}' has another size than its stored one", tensor.name));
      }
      tensor.dtype = part.true_dtype;
    }
    tensor.part_of = checkpoint_.tensors.size() + checkpoint_.derived.size();
    tensor.tags =
        checkpoint_.intern(is_packed ? fmt::format("{} {}", view(part.tags), tag::packed) : copied(part.tags));
    return tensor;
  }

  Checkpoint& checkpoint_;
  TensorInfos infos_;
  unsigned workers_;
  ReadWhole read_whole_;
  const Plugin* plugin_ = nullptr;
  std::unordered_map<std::string_view, std::size_t> by_name_;
  std::map<const FileSource*, std::string> address_of_;
  std::map<std::string, std::string> files_;
  std::deque<std::string> contents_;
  lens_survey abi_{};
};

}  // namespace

void recognise_schemes(Checkpoint& checkpoint, const Registry& registry, unsigned workers, ReadWhole read_whole) {
  std::vector<const SchemeOffer*> schemes = registry.schemes();
  std::ranges::stable_sort(schemes, {}, [](const SchemeOffer* scheme) { return scheme->table.order; });
  SchemeView host(checkpoint, workers, read_whole);
  for (const SchemeOffer* scheme : schemes) host.ask(*scheme);
}

}  // namespace lens::core
