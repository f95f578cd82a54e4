// What a command can ask of the host. <lens/abi/command.h> has the contracts. All of these are cheap handles.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "file_type.hpp"
#include "finding.hpp"
#include "options.hpp"
#include "render.hpp"
#include "tensors.hpp"
#include "transport.hpp"

namespace lens {

// See `lens_view`.
struct View {
  std::uint64_t parent;
  std::vector<std::uint64_t> shape;
  std::vector<std::uint64_t> stride_elements = {};  // empty for row-major, which only reshapes
  std::uint64_t offset_elements = 0;
};

// See `lens_input.finding`.
struct JudgedFinding {
  std::string rule;
  std::string message;
  std::string file;
  bool fails;
};

// See `lens_verdict`.
struct Settled {
  std::uint32_t verdict = LENS_VERDICT_PASS;
  std::uint32_t exit_code = 0;
  lens_status failure = LENS_OK;
  std::string summary = {};
  std::string findings_json = "[]";
};

class Input {
 public:
  explicit Input(const lens_input* input) : input_(input) {}

  [[nodiscard]] const lens_input* get() const { return input_; }
  [[nodiscard]] std::string name() const { return std::string(view(input_->name)); }
  [[nodiscard]] std::string format() const { return std::string(view(input_->format)); }
  [[nodiscard]] std::uint64_t size_bytes() const { return input_->size_bytes; }
  [[nodiscard]] std::size_t tensor_count() const { return input_->tensor_count; }
  [[nodiscard]] std::size_t error_count() const { return input_->error_count(input_); }
  [[nodiscard]] bool is_fully_checked() const { return input_->is_fully_checked(input_) != 0; }

  // A tensor, or a view.
  [[nodiscard]] Member member(std::size_t index) const { return detail::member_of(input_, index); }

  // The tensors as a model sees them: quantized weights instead of their parts.
  [[nodiscard]] std::vector<Member> weights() const {
    std::vector<Member> all;
    for (std::size_t i = 0; i < tensor_count(); ++i) {
      if (const Member tensor = member(i); tensor.part_of() == unknown) all.push_back(tensor);
    }
    return all;
  }

  [[nodiscard]] Facts facts() const { return detail::facts_of(input_); }
  [[nodiscard]] std::vector<Document> documents() const { return detail::documents_of(input_); }

  [[nodiscard]] WholeTensors tensors() const {
    return WholeTensors(detail::call_for<const lens_tensors*>(input_->tensors, input_));
  }

  [[nodiscard]] std::vector<std::string> losses() const {
    using Texts = std::vector<std::string>;
    Texts all;
    const lens_sink sink{&all, [](void* to, lens_str text) { static_cast<Texts*>(to)->emplace_back(view(text)); }};
    call(input_->losses, input_, &sink);
    return all;
  }

  [[nodiscard]] std::vector<JudgedFinding> findings() const {
    std::vector<JudgedFinding> all;
    int fails = 0;
    for (lens_str rule{}, message{}, file{}; input_->finding(input_, all.size(), &rule, &message, &file, &fails) != 0;)
      all.push_back({std::string(view(rule)), std::string(view(message)), std::string(view(file)), fails != 0});
    return all;
  }

  // `role` is LENS_INPUT_...
  void set_role(std::uint32_t role) const { input_->set_role(input_, role); }
  void analyze_headers() const { call(input_->analyze_headers, input_); }
  void select(std::size_t tensor, bool selected) const { input_->select(input_, tensor, selected); }
  void analyze() const { call(input_->analyze, input_); }
  void conclude() const { call(input_->conclude, input_); }

  void add(const Finding& finding) const {
    detail::with_c(finding, [&](const lens_finding* plain) { call(input_->add_finding, input_, plain); });
  }

  [[nodiscard]] Settled settle() const {
    lens_verdict plain{};
    plain.struct_size = sizeof plain;
    call(input_->settle, input_, &plain);
    return {plain.verdict, plain.exit_code, plain.failure, std::string(view(plain.summary)),
            std::string(view(plain.findings_json))};
  }

  // The path of the seal, or nothing if none was written.
  [[nodiscard]] std::string seal() const {
    std::string path;
    const lens_sink sink = sink_into(path);
    call(input_->seal, input_, &sink);
    return path;
  }

  // Returns its index.
  [[nodiscard]] std::uint64_t add(const View& view) const {
    const bool has_strides = view.stride_elements.size() == view.shape.size();
    const lens_view plain{sizeof plain,      static_cast<std::uint32_t>(view.shape.size()),
                          view.parent,       view.offset_elements,
                          view.shape.data(), has_strides ? view.stride_elements.data() : nullptr};
    return detail::call_for<std::uint64_t>(input_->add_view, input_, &plain);
  }

 private:
  const lens_input* input_;
};

// See `lens_pair`.
struct Pair {
  std::string name;
  std::uint64_t base;
  std::uint64_t other;
  std::string argument = {};
};

class Comparison {
 public:
  explicit Comparison(const lens_comparison* comparison) : comparison_(comparison) {}

  [[nodiscard]] bool was_compared(std::size_t pair) const { return comparison_->was_compared(comparison_, pair) != 0; }
  [[nodiscard]] std::string_view detail(std::size_t pair) const { return view(comparison_->detail(comparison_, pair)); }

  [[nodiscard]] std::optional<double> metric(std::size_t pair, std::string_view name) const {
    const double value = comparison_->metric(comparison_, pair, to_c(name));
    return std::isnan(value) ? std::nullopt : std::optional(value);
  }

  void set_metric(std::size_t pair, std::string_view name, double value) const {
    call(comparison_->set_metric, comparison_, pair, to_c(name), value);
  }

  void add(const Finding& finding) const {
    detail::with_c(finding, [&](const lens_finding* plain) { call(comparison_->add_finding, comparison_, plain); });
  }

  void judge() const { call(comparison_->judge, comparison_); }

  [[nodiscard]] bool is_reported(std::size_t pair, std::string_view rule) const {
    return comparison_->is_reported(comparison_, pair, to_c(rule)) != 0;
  }

 private:
  const lens_comparison* comparison_;
};

class Session {
 public:
  explicit Session(const lens_session* session) : session_(session) {}

  [[nodiscard]] Options flags() const { return Options(session_->flags); }
  [[nodiscard]] FileTypes file_types() const { return FileTypes({session_->file_types, session_->file_type_count}); }

  [[nodiscard]] std::vector<std::string> operands() const {
    std::vector<std::string> all;
    for (std::size_t i = 0; i < session_->operand_count; ++i) all.emplace_back(view(session_->operands[i]));
    return all;
  }

  [[nodiscard]] Input open(std::string_view address) const {
    return Input(detail::call_for<const lens_input*>(session_->open, session_, to_c(address)));
  }

  // Each `name` is an address, which may hold a secret and must not be printed.
  [[nodiscard]] std::vector<Entry> list(std::string_view address) const {
    std::vector<Entry> entries;
    const lens_entry_sink sink = sink_into(entries);
    call(session_->list, session_, to_c(address), &sink);
    return entries;
  }

  [[nodiscard]] std::vector<Entry> list_anew(std::string_view address) const {
    std::vector<Entry> entries;
    const lens_listing_sink sink = listing_into(entries);
    call(session_->list_anew, session_, to_c(address), &sink);
    return entries;
  }

  void release(const Input& input) const { session_->release(session_, input.get()); }

  void print(const Row& row) const {
    const std::vector<lens_span> spans = detail::spans_of(row);
    call(session_->print, session_, spans.data(), spans.size());
  }

  [[nodiscard]] std::string read(std::string_view address, std::size_t length_bytes) const {
    std::string bytes;
    const lens_sink sink = sink_into(bytes);
    call(session_->read, session_, to_c(address), length_bytes, &sink);
    return bytes;
  }

  // `flags` are LENS_COMPARE_...
  [[nodiscard]] Comparison compare(const Input& base, const Input& other, std::string_view analyzer,
                                   const std::vector<Pair>& pairs, std::uint32_t flags = 0) const {
    std::vector<lens_pair> plain(pairs.size());
    std::vector<const lens_pair*> pointers(pairs.size());
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      plain[i] = {sizeof(lens_pair), to_c(pairs[i].name), pairs[i].base, pairs[i].other, to_c(pairs[i].argument)};
      pointers[i] = &plain[i];
    }
    return Comparison(detail::call_for<const lens_comparison*>(
        session_->compare, session_, base.get(), other.get(), to_c(analyzer), pointers.data(), pointers.size(), flags));
  }

  void fail() const { session_->fail(session_); }
  void add_failure(const Error& error) const { session_->add_failure(session_, error.status(), to_c(error.what())); }

  [[nodiscard]] bool matches(std::string_view glob, std::string_view name) const {
    return session_->matches(session_, to_c(glob), to_c(name)) != 0;
  }

 private:
  const lens_session* session_;
};

}  // namespace lens
