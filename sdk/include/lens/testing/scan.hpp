// One run of an analyzer, in the order that <lens/abi/analyzer.h> promises.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "memory.hpp"

namespace lens::testing::detail {

class Scan {
 public:
  Scan(const lens_analyzer& table, const Settings& options, const Facts& facts, const std::vector<Input>& inputs)
      : table_(table), options_(options), facts_(facts), inputs_(inputs) {
    for (const Input& input : inputs) {
      lens_tensor_info& info = owned_infos_.emplace_back(info_of(input, infos_.size()));
      if (input.other) info.other = &owned_infos_.emplace_back(info_of(*input.other, infos_.size()));
      infos_.push_back(&info);
      if (results_.tensors.contains(input.name)) throw failure("two tensors are called '" + input.name + "'");
      results_.tensors[input.name] = undefined(false);
      results_.summaries["bucket." + input.bucket] = undefined(true);
      results_.summaries["component." + input.component] = undefined(true);
    }
    results_.summaries["global"] = undefined(true);
  }

  Results run(const Cuts& cuts) && {
    do {
      instances_.push_back(create());
    } while (instances_.size() < cuts.instances);
    for (current_ = 0; current_ < inputs_.size(); ++current_) table_.measure != nullptr ? measure() : scan_tensor(cuts);

    const Owned last = create();
    for (const Owned& instance : instances_) {
      if (table_.export_tally == nullptr) break;
      std::string tally;
      const lens_sink sink = sink_into(tally);
      call(table_.export_tally, instance.get(), &sink);
      call(table_.import_tally, last.get(), lens::to_c(tally));
    }
    const lens_checkpoint checkpoint{
        sizeof checkpoint, this,   infos_.data(), infos_.size(), metric,   set_metric,   set_summary,
        add_finding,       locate, fact,          member,        document, add_coverage, add_unchecked,
        nullptr,           {},     files,         add_document,  for_each};
    if (table_.finish_checkpoint != nullptr) call(table_.finish_checkpoint, last.get(), &checkpoint);
    return std::move(results_);
  }

 private:
  using Owned = std::unique_ptr<void, void (*)(void*)>;

  Owned create() { return {lens::detail::call_for<void*>(table_.create, &options_abi_), table_.destroy}; }

  void* next_instance() { return instances_[turn_++ % instances_.size()].get(); }

  Owned scan_slab(std::uint64_t first, std::uint64_t end, std::uint64_t row, const Cuts& cuts) {
    void* const instance = next_instance();
    void* begun = nullptr;
    call(table_.begin_slab, instance, infos_[current_], &begun);
    Owned state(begun, table_.destroy_state);
    if (!state) return state;
    while (first < end) {
      const MemoryBlock block(inputs_[current_], infos_[current_], first, cuts.block_at(first, end, row));
      call(table_.update, instance, state.get(), block.abi());
      first += block.abi()->count;
    }
    if (table_.end_slab != nullptr) call(table_.end_slab, instance, state.get(), infos_[current_]);
    return state;
  }

  void scan_tensor(const Cuts& cuts) {
    const Tensor tensor(infos_[current_]);
    const std::uint64_t total = tensor.element_count();
    const std::uint64_t row = total == 0 ? 1 : tensor.row_length();
    std::uint64_t end = cuts.slab_at(0, total, row);
    const Owned state = scan_slab(0, end, row, cuts);
    while (end < total) {
      const std::uint64_t first = end;
      end += cuts.slab_at(first, total, row);
      const Owned next = scan_slab(first, end, row, cuts);
      if (!state != !next) throw failure("it passed over only some slabs of '" + inputs_[current_].name + "'");
      if (state) call(table_.merge, instances_.back().get(), state.get(), next.get());
    }
    const lens_metric_sink sink{sizeof sink, this, set, set_detail, set_hash, nullptr};
    if (state) call(table_.finish_tensor, next_instance(), state.get(), infos_[current_], &sink);
  }

  void measure() {
    const lens_tensors tensors{sizeof tensors,
                               this,
                               {},
                               serial_,
                               unknown,
                               infos_.size(),
                               member,
                               fact,
                               document,
                               lens::detail::guarded([](Scan& self, lens_str name, uint64_t* tensor) {
                                 const auto found = std::ranges::find(self.inputs_, view(name), &Input::name);
                                 *tensor = found != self.inputs_.end() ? found - self.inputs_.begin() : unknown;
                               }),
                               lens::detail::guarded([](Scan& self, size_t /*tensor*/, lens_str name, double* value) {
                                 const auto found =
                                     std::ranges::find(self.facts_, view(name), &Facts::value_type::first);
                                 *value = found != self.facts_.end() ? std::stod(found->second) : NAN;
                               }),
                               lens::detail::guarded([](Scan& self, size_t tensor, lens_dtype dtype, uint64_t /*held*/,
                                                        const lens_memory* to) { self.read(tensor, dtype, *to); })};
    const lens_metric_sink sink{sizeof sink, this, set, set_detail, set_hash, nullptr};
    call(table_.measure, instances_.front().get(), &tensors, current_, &sink);
  }

  void read(std::size_t tensor, lens_dtype dtype, const lens_memory& memory) const {
    const Input& input = inputs_.at(tensor);
    const MemoryBlock whole(input, infos_[tensor], 0, infos_[tensor]->element_count);
    const lens_block* block = whole.abi();
    const void* values = block->data;
    if (dtype != input.dtype)
      values = dtype == LENS_F32 ? static_cast<const void*>(block->as_f32(block)) : block->as_f64(block);
    const std::size_t bytes = block->count * traits(dtype).bytes;
    std::copy_n(static_cast<const char*>(values), bytes,
                static_cast<char*>(lens::detail::call_for<void*>(memory.allocate, memory.context, bytes)));
  }

  [[nodiscard]] Values undefined(bool summary) const {
    Values values;
    for (const lens_metric_info* declared : std::span(table_.metrics, table_.metric_count)) {
      if (((declared->flags & LENS_METRIC_SUMMARY) != 0) == summary) values[declared->name] = NAN;
    }
    return values;
  }

  // As the host does, it drops what has no place.
  void store(std::map<std::string, Values, std::less<>>& all, const std::string& owner, std::size_t position,
             double value) const {
    if (position >= table_.metric_count || !all.contains(owner)) return;
    const auto slot = all[owner].find(table_.metrics[position]->name);
    if (slot != all[owner].end()) slot->second = std::isfinite(value) ? value : NAN;
  }

  template <class Abi>
  static Scan& from(const Abi* abi) {
    return *static_cast<Scan*>(abi->host_data);
  }
  [[nodiscard]] const std::string& current_name() const { return inputs_[current_].name; }

  static int option(const lens_options* self, lens_str name, lens_str* value) {
    const Settings& options = *static_cast<const Settings*>(self->host_data);
    const auto found = options.find(view(name));
    if (found != options.end()) *value = lens::to_c(found->second);
    return found != options.end() ? 1 : 0;
  }

  static void set(const lens_metric_sink* self, size_t position, double value) {
    from(self).store(from(self).results_.tensors, from(self).current_name(), position, value);
  }
  static void set_detail(const lens_metric_sink* self, lens_str bytes) {
    from(self).results_.details[from(self).current_name()] = view(bytes);
  }
  static void set_hash(const lens_metric_sink* self, lens_str text) {
    from(self).results_.hashes.emplace(from(self).current_name(), view(text));
  }

  static double metric(const lens_checkpoint* self, size_t tensor, lens_str name) {
    if (tensor >= self->tensor_count) return NAN;
    const Input& input = from(self).inputs_[tensor];
    for (const Values* values : {&input.metrics, &std::as_const(from(self).results_.tensors[input.name])}) {
      if (const auto found = values->find(view(name)); found != values->end()) return found->second;
    }
    return NAN;
  }
  static void set_metric(const lens_checkpoint* self, size_t tensor, size_t position, double value) {
    if (tensor >= self->tensor_count) return;
    from(self).store(from(self).results_.tensors, from(self).inputs_[tensor].name, position, value);
  }
  static void set_summary(const lens_checkpoint* self, uint32_t scope, lens_str group, size_t position, double value) {
    const std::string owner = (scope == LENS_SCOPE_BUCKET ? "bucket." : "component.") + std::string(view(group));
    from(self).store(from(self).results_.summaries, scope == LENS_SCOPE_GLOBAL ? "global" : owner, position, value);
  }
  static void add_finding(const lens_checkpoint* self, const lens_finding* finding) {
    const auto text = [](lens_str bytes) { return std::string(view(bytes)); };
    std::vector<std::string> tensors;
    for (const lens_str name : std::span(finding->tensors, finding->tensor_count)) tensors.push_back(text(name));
    from(self).results_.findings.push_back({text(finding->rule), text(finding->message), text(finding->advice), tensors,
                                            text(finding->file), finding->offset_bytes, finding->length_bytes,
                                            finding->element});
  }
  static int locate(const lens_checkpoint*, size_t, uint64_t, lens_str*, uint64_t*) { return 0; }
  template <class Abi>
  static int fact(const Abi* self, size_t index, lens_str* key, lens_str* json) {
    if (index >= from(self).facts_.size()) return 0;
    *key = lens::to_c(from(self).facts_[index].first);
    *json = lens::to_c(from(self).facts_[index].second);
    return 1;
  }
  template <class Abi>
  static void member(const Abi* self, size_t tensor, lens_member* out) {
    if (tensor >= self->tensor_count) return;
    out->flags = LENS_MEMBER_READABLE | LENS_MEMBER_INCLUDED;
    out->info = from(self).infos_[tensor];
    out->stored_bytes = from(self).inputs_[tensor].bytes.size();
    out->alias_of = out->part_of = unknown;
  }
  template <class Abi>
  static void document(const Abi*, size_t, lens_document*) {}
  static void files(const lens_checkpoint*, const lens_entry_sink*) {}
  static void add_document(const lens_checkpoint*, const lens_document*) {}
  static lens_status for_each(const lens_checkpoint*, size_t count, lens_status (*job)(void*, size_t, const lens_sink*),
                              void* context, const lens_sink* error) {
    lens_status status = LENS_OK;
    for (size_t i = 0; i < count && status == LENS_OK; ++i) status = job(context, i, error);
    return status;
  }
  static void add_coverage(const lens_checkpoint*, lens_str, int, lens_str) {}
  static void add_unchecked(const lens_checkpoint*, lens_str) {}

  inline static std::atomic<std::uint64_t> last_serial = 0;

  const std::uint64_t serial_ = ++last_serial;
  const lens_analyzer& table_;
  const Settings& options_;
  const lens_options options_abi_{sizeof(lens_options), &options_, option};
  const Facts& facts_;
  const std::vector<Input>& inputs_;
  std::deque<lens_tensor_info> owned_infos_;
  std::vector<const lens_tensor_info*> infos_;
  std::vector<Owned> instances_;
  std::size_t turn_ = 0;
  std::size_t current_ = 0;
  Results results_;
};

}  // namespace lens::testing::detail
