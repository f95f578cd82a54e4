#include "catalog/collector.hpp"

#include <atomic>

#include "catalog/join.hpp"
#include "catalog/limits.hpp"
#include "catalog/member_checksums.hpp"
#include "catalog/peek.hpp"
#include "catalog/validate.hpp"
#include "plugins/tensor_infos.hpp"
#include "support/memory.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

template <class Items>
void move_all(Items& from, Items& to) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from = Items();
}

void move_tensors(std::vector<Tensor>& from, std::vector<Tensor>& to) {
  if (to.empty() && to.capacity() <= from.size()) return to.swap(from);
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from.clear();
  discard_pages(from.data(), from.capacity() * sizeof(Tensor));
  from = std::vector<Tensor>();
}

// By LENS_TENSOR_...
constexpr std::array declared_states{TensorState::stored, TensorState::lost, TensorState::placeholder,
                                     TensorState::undecodable};

TensorState state_from(std::uint32_t state) {
  return state < declared_states.size() ? declared_states[state] : TensorState::undecodable;
}

// A joined tensor that is lost names the file, and so comes to be listed by that file's finding.
void leave_out(const std::vector<bool>& joined, Checkpoint& part) {
  if (joined.empty()) return;
  std::vector<Tensor> rest;
  std::unordered_set<std::string_view> gone;
  for (std::size_t i = 0; i < joined.size(); ++i) {
    if (!joined[i]) rest.push_back(std::move(part.tensors[i]));
    if (joined[i] && !part.findings.empty()) gone.insert(part.tensors[i].name);
  }
  for (Finding& finding : part.findings)
    std::erase_if(finding.tensors, [&](const std::string& name) { return gone.contains(name); });
  part.tensors = std::move(rest);
  part.metadata.clear();
}

void check_tensor_count(std::size_t count, const Target& target) {
  if (count > limits::tensors) {
    throw unsupported(fmt::format("{} has more than {} tensors, which is the limit. Check its files one by one.",
                                  target.name(), with_commas(limits::tensors)));
  }
}

}  // namespace

Collector::Collector(const FormatOffer& format, const Target& target, const DescribeContext& context,
                     Description& description)
    : format_(format), target_(target), context_(context), is_named_(context.is_named), description_(description) {
  ++context_.depth;
  context_.is_named = false;
  abi_ = {
      sizeof(lens_catalog),
      this,
      guarded(
          [](Collector& self, const lens_storage* storage, uint64_t* id) { *id = self.add_storage(widened(storage)); }),
      guarded([](Collector& self, const lens_tensor* tensor) { self.add_tensor(widened(tensor)); }),
      guarded([](Collector& self, const lens_finding* finding) {
        self.description_.content.findings.push_back(Finding::from(finding));
      }),
      guarded([](Collector& self, lens_str key, lens_str json) {
        self.description_.content.metadata.push_back({copied(key), copied(json)});
      }),
      guarded([](Collector& self, lens_str path, lens_str reason) {
        self.description_.content.left_out.push_back({copied(path), copied(reason)});
      }),
      guarded([](Collector& self, const lens_str* paths, size_t count, const lens_part** out) {
        self.open_parts(paths, count, out);
      }),
      guarded([](Collector& self, const lens_source* source, const lens_part** out) {
        *out = self.open_nested(Source::from(source));
      }),
      guarded([](Collector& self, const lens_part* part, lens_str prefix) { self.adopt(from(part), view(prefix)); }),
      guarded([](Collector& self, size_t count, lens_status (*job)(void*, size_t, const lens_sink*),
                 void* job_context) { self.for_each(count, [&](std::size_t i) { call(job, job_context, i); }); }),
      guarded([](Collector& self, const lens_source* source, lens_str hex) {
        self.add_sha256(Source::from(source), copied(hex));
      }),
      guarded([](Collector& self, lens_str message) {
        self.description_.content.add_failure(unsupported(copied(message)));
      }),
      [](const lens_catalog* self, const lens_part* part) {
        if (part == nullptr) {
          from(self).description_.content.is_side = true;
        } else if (std::optional<Description>& theirs = from(part).description) {
          theirs->content.is_side = true;
        }
      },
      guarded([](Collector& self, lens_str path, uint32_t kind, lens_str reason) {
        self.add_file(view(path), kind, view(reason));
      }),
      guarded([](Collector& self, lens_str path, const lens_part** out) { *out = self.open_folder(view(path)); }),
      [](const lens_catalog* self, lens_str path) -> int {
        return from(self).description_.content.inventory.has(view(path));
      },
      guarded([](Collector& self, const lens_part* part, size_t tensor, double* values, size_t* count) {
        *count = self.peek(from(part), tensor, {values, *count});
      }),
      guarded([](Collector& self, lens_str path, int* answer) { *answer = self.has_format(view(path)); }),
      guarded([](Collector& self, const lens_document* document) {
        self.description_.content.documents.push_back(DocumentEntry::from(document));
      }),
      guarded([](Collector& self, const lens_joined* tensor) { self.join(widened(tensor)); }),
      guarded([](Collector& /*self*/, const lens_source* source, uint64_t offset, lens_str hex, lens_str key) {
        // A member of a container is no file, and goes without.
        if (auto* file = dynamic_cast<FileSource*>(&Source::from(source)))
          file->expect_sha256({copied(hex), copied(key), std::min(offset, file->size())});
      }),
      guarded([](Collector& self, const lens_archive_member* const* members, size_t count, lens_str path,
                 const lens_part** out) {
        *out = self.open_archive({members, count}, view(path));
      })};
}

void Collector::add_sha256(Source& source, std::string hex) {
  if (auto* file = dynamic_cast<FileSource*>(&source)) return file->expect_sha256({std::move(hex)});
  if (dynamic_cast<MemberSource*>(&source) == nullptr)
    throw plugin_error("a SHA-256 is given for something that is not a whole file");
  description_.content.left_out.push_back({std::string(source.name()), "its SHA-256 is not verified in an archive"});
}

std::uint64_t Collector::add_storage(const lens_storage& storage) {
  storages_.push_back(description_.storages.emplace_back(std::make_unique<Storage>(storage, *format_.plugin)).get());
  return storages_.size() - 1;
}

void Collector::add_tensor(const lens_tensor& declared) {
  throw_if_cancelled();
  check_tensor_count(description_.content.tensors.size() + 1, target_);
  Tensor tensor{.name = copied(declared.name),
                .dtype_name = dtype_name_of(declared),
                .dtype = is_dtype(declared.dtype) ? declared.dtype : 0,
                .state = state_from(declared.state),
                .shape = Shape(declared.shape, declared.shape + declared.rank),
                .note = copied(declared.note)};
  tensor.format = Label(&format_.id);
  if (tensor.state == TensorState::stored && tensor.dtype == 0) {
    throw plugin_error(fmt::format("the tensor '{}' has no valid dtype", tensor.name));
  }
  for (std::size_t i = 0; i < declared.piece_count; ++i) {
    tensor.pieces.push_back(piece_from(widened(declared.pieces[i]), declared.rank));
  }
  if (declared.encoding != nullptr || declared.read != nullptr) {
    const lens_encoding encoding = declared.encoding != nullptr ? widened(declared.encoding) : lens_encoding{};
    if (declared.encoding != nullptr &&
        (encoding.decode == nullptr || encoding.values_per_block == 0 || encoding.bytes_per_block == 0)) {
      throw plugin_error(fmt::format("the encoding of '{}' is incomplete", tensor.name));
    }
    tensor.callbacks =
        std::make_shared<Callbacks>(Callbacks{format_.plugin, encoding, declared.read, declared.context});
  }
  description_.content.tensors.push_back(std::move(tensor));
}

Label Collector::dtype_name_of(const lens_tensor& declared) const {
  const std::string_view name = view(declared.dtype_name);
  if (is_dtype(declared.dtype) && (name.empty() || name == traits(declared.dtype).name))
    return Label(&traits(declared.dtype).name);
  const std::lock_guard lock(context_.dtype_names.mutex);
  return context_.dtype_names.labels.intern(name.empty() ? "unknown" : name);
}

Piece Collector::piece_from(const lens_piece& declared, std::size_t rank) const {
  if (declared.storage >= storages_.size()) throw plugin_error("a piece names a storage that was never added");
  Piece piece{storages_[declared.storage], layout_from(declared.layout)};
  if (declared.origin != nullptr && declared.extent != nullptr) {
    piece.origin = Shape(declared.origin, declared.origin + rank);
    piece.extent = Shape(declared.extent, declared.extent + rank);
  }
  return piece;
}

void Collector::open_parts(const lens_str* paths, std::size_t count, const lens_part** out) {
  const std::size_t first = parts_.size();
  parts_.resize(first + count);
  const auto open = [&](std::size_t i) -> Part& {
    Part& part = parts_[first + i] = {};
    part.name = target_.name_of(view(paths[i]));
    part.path = copied(paths[i]);
    part.folder = part.path.substr(0, part.path.find('/') == std::string::npos ? 0 : part.path.rfind('/'));
    const Target* target = nullptr;
    try {
      target = &target_.file(part.path);
    } catch (const Error& error) {
      if (error.status() != LENS_NOT_FOUND) throw;
    }
    describe_part(part, target, context_);
    out[i] = &part.abi;
    return part;
  };
  // Many tensors are counted before they are all held, so that it takes little memory to refuse too many.
  std::atomic<std::size_t> counted = description_.content.tensors.size();
  for_each(count, [&](std::size_t i) {
    Part& part = open(i);
    const std::size_t so_far = counted += part.abi.tensor_count;
    check_tensor_count(so_far, target_);
    if (so_far <= limits::uncounted_tensors || count == 1) return;
    part = {};
    out[i] = nullptr;
  });
  const std::size_t total = counted;
  if (total > limits::uncounted_tensors) {
    for_each(count, [&](std::size_t i) {
      if (out[i] == nullptr) open(i);
    });
  }
  // Most parts are adopted, and a vector that grows moves all of its tensors each time.
  std::vector<Tensor>& tensors = description_.content.tensors;
  if (total <= 2 * tensors.capacity()) return;
  tensors.reserve(total);
}

const lens_part* Collector::open_nested(Source& source) {
  Part& part = parts_.emplace_back();
  part.name = source.name();
  // --format names the container, not what is in it.
  DescribeContext inside = context_;
  inside.options.format = nullptr;
  describe_part(part, &target_.nested(source), inside);
  return &part.abi;
}

const lens_part* Collector::open_folder(std::string_view path) {
  Part& part = parts_.emplace_back();
  const Target& folder = path.empty() ? target_ : target_.folder(path);
  part.name = folder.name();
  part.folder = path;
  DescribeContext inside = context_;
  inside.has_inventory = (format_.table.flags & LENS_FORMAT_INVENTORY) != 0;
  inside.is_named = &folder == &target_ && is_named_;
  // The files of a subfolder are its format's, whoever opened them first. Those of the target may be another's.
  const auto before = path.empty() ? folder.opened_names() : std::vector<std::string_view>();
  describe_part(part, &folder, inside);
  if (!part.description) return &part.abi;
  // What its format has opened is accounted for, with the rest of any subfolder that holds it.
  const std::unordered_set<std::string_view> known(before.begin(), before.end());
  const std::string start = folder.start_of_names();
  for (const std::string_view file : folder.opened_names()) {
    if (known.contains(file) || !file.starts_with(start)) continue;
    const std::string_view below = file.substr(start.size());
    part.description->content.inventory.add(std::string(below.substr(0, below.find('/'))), {});
  }
  return &part.abi;
}

const lens_part* Collector::open_archive(std::span<const lens_archive_member* const> plain, std::string_view path) {
  if (!is_named_) {
    throw unsupported(target_.name() +
                      " is an archive, where a loader expects a file of weights. Unpack it, or name it as a target.");
  }
  std::vector<lens_archive_member> declared;
  Members& members = context_.targets.add_archive(target_);
  for (const lens_archive_member* given : plain) {
    const lens_archive_member& member = declared.emplace_back(widened(given));
    Source* content = member.source != nullptr ? &Source::from(member.source) : nullptr;
    if (content != nullptr && content->size() == unknown) throw plugin_error("an archive's member has no size");
    members.add(view(member.path), content, view(member.reason));
  }
  std::vector<Finding>& findings = description_.content.findings;
  if (context_.options.reads_weights) {
    std::vector<Finding> damage = verify_members(declared, members, context_.options.workers);
    move_all(damage, findings);
  }
  description_.is_archive = true;
  Part& part = parts_.emplace_back();
  part.name = members.address_of(path);
  DescribeContext inside = context_;
  inside.is_named = true;
  if (inside.options.format == &format_) inside.options.format = nullptr;
  try {
    describe_part(part, &context_.targets.in_archive(members, part.name), inside);
  } catch (const Error& error) {
    // Damage explains why the rest makes no sense.
    if (findings.empty() || !contains(std::array{LENS_DAMAGED, LENS_UNSUPPORTED, LENS_NOT_FOUND}, error.status()))
      throw;
    describe_part(part, nullptr, inside);
  }
  part.abi.damaged |= !findings.empty();
  return &part.abi;
}

void Collector::describe_part(Part& part, const Target* target, const DescribeContext& context) {
  part.abi = {sizeof(lens_part), target != nullptr, 0, &part, to_c(part.name), nullptr, 0, 0,
              show_tensor,       show_document};
  if (target == nullptr) return;
  try {
    part.description = describe_target(*target, context);
    if (!part.description && (target->source() == nullptr || context.is_named)) {
      part.abi.exists = 0;
      return;
    }
    if (!part.description) {
      part.description.emplace().content.findings.push_back(
          {.rule = rule_id::malformed,
           .message = "this part of the checkpoint does not begin like a file of any known format",
           .file = part.name,
           .offset = 0});
    }
  } catch (const Error& error) {
    // One part that cannot be decoded does not stop the others.
    if (error.status() != LENS_UNSUPPORTED || context.is_named) throw;
    part.description.emplace().content.add_failure(error);
  }
  Checkpoint& content = part.description->content;
  // Whether there is a model is a question for the whole checkpoint.
  if (content.is_side) std::erase_if(content.findings, [](const Finding& f) { return f.rule == rule_id::no_tensors; });
  for (const Tensor& tensor : content.tensors) part.tensor_names += tensor.name;
  part.tensor_names.shrink_to_fit();
  part.tensor_name_views.reserve(content.tensors.size());
  for (const char* at = part.tensor_names.data(); const Tensor& tensor : content.tensors)
    part.tensor_name_views.push_back({std::exchange(at, at + tensor.name.size()), tensor.name.size()});
  part.abi.damaged = is_damaged(content);
  part.abi.tensor_names = part.tensor_name_views.data();
  part.abi.tensor_count = content.tensors.size();
  part.abi.is_side = content.is_side;
}

void Collector::show_tensor(const lens_part* part, std::size_t index, lens_tensor* out) {
  const std::optional<Description>& description = from(part).description;
  if (!description || index >= description->content.tensors.size()) return;
  const Tensor& tensor = description->content.tensors[index];
  out->state = static_cast<std::uint32_t>(std::ranges::find(declared_states, tensor.state) - declared_states.begin());
  out->name = to_c(tensor.name);
  out->dtype = tensor.dtype;
  out->rank = static_cast<std::uint32_t>(tensor.shape.size());
  out->shape = tensor.shape.data();
}

void Collector::show_document(const lens_part* part, std::size_t index, lens_document* out) {
  if (const std::optional<Description>& description = from(part).description)
    describe_document(description->content, index, *out);
}

void Collector::join(const lens_joined& declared) {
  throw_if_cancelled();
  std::vector<Slice> slices;
  slices.reserve(declared.slice_count);
  for (const lens_slice* plain : std::span(declared.slices, declared.slice_count)) {
    const lens_slice slice = widened(plain);
    Part& part = from(slice.part);
    if (!part.description || slice.tensor >= part.description->content.tensors.size())
      throw plugin_error("a part has no such tensor, or was adopted already");
    part.joined.resize(part.description->content.tensors.size());
    part.joined[slice.tensor] = true;
    // The joined tensor needs them, whether or not the part is adopted.
    if (!part.description->readers.empty()) {
      move_all(part.description->readers, description_.readers);
      move_all(part.description->storages, description_.storages);
    }
    slices.push_back({slice, &part.description->content.tensors[slice.tensor], part.name});
  }
  if (declared.name.size == 0) return;
  Checkpoint& ours = description_.content;
  check_tensor_count(ours.tensors.size() + 1, target_);
  Tensor& tensor = ours.tensors.emplace_back(joined_tensor(copied(declared.prefix).append(view(declared.name)),
                                                           Shape(declared.shape, declared.shape + declared.rank),
                                                           slices, ours.findings));
  tensor.prefix_bytes = static_cast<std::uint32_t>(declared.prefix.size);
  tensor.is_side = declared.is_side != 0;
}

bool Collector::has_format(std::string_view path) const { return is_recognised(target_.file(path), context_.registry); }

void Collector::add_file(std::string_view path, std::uint32_t kind, std::string_view reason) {
  if (kind > LENS_FILE_UNRELATED) throw plugin_error(fmt::format("the file '{}' is of no known kind", path));
  description_.content.inventory.add(std::string(path), {static_cast<FileKind>(kind), std::string(reason)});
}

std::size_t Collector::peek(const Part& part, std::size_t tensor, std::span<double> values) const {
  if (!part.description || tensor >= part.description->content.tensors.size()) {
    throw plugin_error("a part has no such tensor, or was adopted already");
  }
  return context_.options.reads_weights ? peek_values(part.description->content.tensors[tensor], values) : 0;
}

void Collector::adopt(Part& part, std::string_view prefix) {
  if (!part.description) return;
  Checkpoint& theirs = part.description->content;
  Checkpoint& ours = description_.content;
  leave_out(std::exchange(part.joined, {}), theirs);
  check_tensor_count(ours.tensors.size() + theirs.tensors.size(), target_);
  for (Tensor& tensor : theirs.tensors) {
    if (!prefix.empty()) tensor.name.insert(0, prefix);
    tensor.prefix_bytes += static_cast<std::uint32_t>(prefix.size());
    tensor.is_side |= theirs.is_side;
  }
  // Each rank's file makes the same calls.
  std::erase_if(theirs.findings, [&](const Finding& finding) {
    return finding.rule == rule_id::unknown_call && !unknown_calls_.insert(finding.key).second && theirs.is_side;
  });
  for (Finding& finding : theirs.findings) {
    for (std::string& name : finding.tensors) name.insert(0, prefix);
  }
  for (MetadataEntry& entry : theirs.metadata) entry.key.insert(0, prefix);
  for (DocumentEntry& document : theirs.documents) document.prefix.insert(0, prefix);
  if (ours.format.empty()) ours.format = theirs.format;
  if (!part.path.empty()) ours.inventory.add(part.path, {});
  ours.inventory.adopt(theirs.inventory, part.folder);
  ours.file_sizes.merge(theirs.file_sizes);
  move_tensors(theirs.tensors, ours.tensors);
  move_all(theirs.findings, ours.findings);
  move_all(theirs.failures, ours.failures);
  move_all(theirs.metadata, ours.metadata);
  move_all(theirs.documents, ours.documents);
  move_all(theirs.left_out, ours.left_out);
  move_all(part.description->readers, description_.readers);
  move_all(part.description->storages, description_.storages);
}

void Collector::for_each(std::size_t count, const std::function<void(std::size_t)>& job) const {
  parallel_for(count, context_.targets.useful_threads(context_.options.workers), job);
}

}  // namespace lens::core
