#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "../vocabulary/tags.hpp"
#include "dtype.hpp"
#include "error.hpp"

namespace lens {

// Whether `word` is one of the words in a list separated by spaces.
inline bool has_word(std::string_view words, std::string_view word) {
  while (!words.empty() && words.size() >= word.size()) {
    const std::size_t end = std::min(words.find(' '), words.size());
    if (words.substr(0, end) == word) return true;
    words.remove_prefix(std::min(end + 1, words.size()));
  }
  return false;
}

// A view of `lens_tensor_info`, valid as long as the checkpoint is open.
class Tensor {
 public:
  explicit Tensor(const lens_tensor_info* info) : info_(info) {}

  [[nodiscard]] std::size_t index() const { return info_->index; }
  [[nodiscard]] std::string_view name() const { return view(info_->name); }
  [[nodiscard]] lens_dtype dtype() const { return info_->dtype; }
  [[nodiscard]] std::string_view dtype_name() const { return view(info_->dtype_name); }
  [[nodiscard]] std::span<const std::uint64_t> shape() const { return {info_->shape, info_->rank}; }
  [[nodiscard]] std::size_t rank() const { return info_->rank; }
  [[nodiscard]] std::uint64_t element_count() const { return info_->element_count; }
  [[nodiscard]] std::uint64_t row_length() const { return rank() == 0 ? 1 : shape().back(); }
  [[nodiscard]] std::string_view bucket() const { return view(info_->bucket); }
  [[nodiscard]] std::string_view component() const { return view(info_->component); }
  [[nodiscard]] std::string_view role() const { return view(info_->role); }
  [[nodiscard]] std::uint64_t layer() const { return info_->layer; }
  [[nodiscard]] bool has_tag(std::string_view tag) const {
    // Analyzers ask dozens of times for each tensor, nearly always in vain.
    const std::string_view tags = view(info_->tags);
    const auto may_start = [&](std::size_t at) { return tags[at] == tag.front() && (at == 0 || tags[at - 1] == ' '); };
    for (std::size_t at = 0; !tag.empty() && at + tag.size() <= tags.size(); ++at) {
      if (may_start(at)) return has_word(tags.substr(at), tag);
    }
    return false;
  }
  [[nodiscard]] bool is_alias() const { return (info_->flags & LENS_INFO_ALIAS) != 0; }
  [[nodiscard]] bool is_floating() const { return (info_->flags & LENS_INFO_FLOATING) != 0; }
  [[nodiscard]] bool is_decoded() const { return (info_->flags & LENS_INFO_DECODED) != 0; }
  [[nodiscard]] bool in_global() const { return (info_->flags & LENS_INFO_IN_GLOBAL) != 0; }

  // For a two-input analyzer.
  [[nodiscard]] Tensor other() const { return Tensor(info_->other); }
  [[nodiscard]] std::string_view argument() const { return view(info_->argument); }

 protected:
  Tensor() = default;

 private:
  const lens_tensor_info* info_;
};

// Valid until its checkpoint is concluded.
class Member : public Tensor {
 public:
  // To be assigned to. It writes nothing, so that threads can share the page faults of a long list.
  Member() {}  // NOLINT(modernize-use-equals-default)
  explicit Member(const lens_member& member) : Tensor(member.info), member_(member) {}

  [[nodiscard]] bool is_readable() const { return (member_.flags & LENS_MEMBER_READABLE) != 0; }
  [[nodiscard]] bool is_included() const { return (member_.flags & LENS_MEMBER_INCLUDED) != 0; }
  [[nodiscard]] bool is_excluded() const { return (member_.flags & LENS_MEMBER_EXCLUDED) != 0; }
  [[nodiscard]] bool is_selected() const { return is_included() && !is_excluded(); }
  [[nodiscard]] bool is_lost() const { return (member_.flags & LENS_MEMBER_LOST) != 0; }
  [[nodiscard]] bool is_side() const { return (member_.flags & LENS_MEMBER_SIDE) != 0; }
  [[nodiscard]] std::uint64_t stored_bytes() const { return member_.stored_bytes; }
  [[nodiscard]] std::uint64_t alias_of() const { return member_.alias_of; }
  [[nodiscard]] std::string_view scheme() const { return view(member_.scheme); }
  [[nodiscard]] std::uint64_t part_of() const { return member_.part_of; }
  [[nodiscard]] std::string_view note() const { return view(member_.note); }
  [[nodiscard]] std::string_view prefix() const { return view(member_.prefix); }

  // Whether its shape is known, and is that of a weight's values. A quantized weight that cannot be decoded has only
  // the shape of its codes, unless they are a dtype's blocks.
  [[nodiscard]] bool has_true_shape() const {
    if (is_lost()) return false;
    return scheme().empty() ? is_floating() && !has_tag(tag::packed) : is_readable() || scheme() == dtype_name();
  }

 private:
  lens_member member_;
};

// Keys, with values in JSON.
using Facts = std::vector<std::pair<std::string, std::string>>;

// See `lens_document`.
struct Document {
  std::string_view name;
  std::string_view prefix;
  std::string_view file;
  std::string_view json;
  bool is_loaded = false;
};

namespace detail {

inline lens_document to_c(const Document& document) {
  return {sizeof(lens_document),     document.is_loaded ? std::uint32_t{LENS_DOCUMENT_LOADED} : 0,
          lens::to_c(document.name), lens::to_c(document.prefix),
          lens::to_c(document.file), lens::to_c(document.json)};
}

template <class Owner>
std::vector<Document> documents_of(const Owner* owner) {
  for (std::vector<Document> all;;) {
    lens_document next{};
    next.struct_size = sizeof next;
    owner->document(owner, all.size(), &next);
    if (next.json.data == nullptr) return all;
    all.push_back({view(next.name), view(next.prefix), view(next.file), view(next.json),
                   (next.flags & LENS_DOCUMENT_LOADED) != 0});
  }
}

template <class Owner>
Member member_of(const Owner* owner, std::size_t index) {
  lens_member member{};
  member.struct_size = sizeof member;
  owner->member(owner, index, &member);
  if (member.info == nullptr) throw Error(LENS_FAILED, "there is no such tensor, or its checkpoint is concluded");
  return Member(member);
}

template <class Owner>
Facts facts_of(const Owner* owner) {
  Facts all;
  for (lens_str key{}, json{}; owner->fact(owner, all.size(), &key, &json) != 0;)
    all.emplace_back(view(key), view(json));
  return all;
}

template <class Names>
std::string words(const Names& names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : " ").append(name);
  return text;
}

}  // namespace detail
}  // namespace lens
