// The one adapter of a checkpoint, if its merge is the base plus scaled products.
#pragma once

#include <lens/sdk/session.hpp>

#include "contents.hpp"
#include "settings.hpp"

namespace lens::adapter {

// Neither a trainer's state nor a tensor of a side file.
inline bool is_model_tensor(const Member& member) { return !member.is_side() && member.bucket() != bucket::optimizer; }

// Absent if there is none.
Json document_at(std::span<const Document> documents, std::string_view name, std::string_view prefix);

// All its functions throw a `refusal` rather than guess.
class Lora {
 public:
  struct Scale {
    double value;
    const Member* alpha = nullptr;  // kohya's, by which the value is still to be multiplied
  };

  struct Tokens {
    std::string path;  // of the embedding
    std::vector<std::uint64_t> rows;
  };

  explicit Lora(const Input& input);
  Lora(const Lora&) = delete;
  Lora& operator=(const Lora&) = delete;

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] bool is_set(std::string_view key) const { return config_[key].is_true(); }
  [[nodiscard]] bool is_alpha(const Member& tensor) const;
  // The pair's parts are then known to fit each other.
  void require_whole(const Pair& pair) const;
  // The paths of `target_parameters` that it may be for.
  [[nodiscard]] std::vector<std::string> parameters_of(const Pair& pair) const;
  [[nodiscard]] Scale scale_of(std::string_view path, std::uint64_t stored_rank) const;
  [[nodiscard]] Tokens tokens_of(const Member& rows) const;
  [[nodiscard]] Error refusal(std::string_view why) const;

 private:
  std::vector<const Member*> choose_group();
  void require_plain_lora() const;

  std::string name_;
  std::vector<Member> members_;
  std::string prefix_;
  Contents contents_;
  Json config_;
  Json header_config_;  // of diffusers, whose keys start with a component
  std::optional<Settings> settings_;
  std::map<std::string, const Member*, std::less<>> alphas_;  // by module
  mutable std::map<std::string, Patterns> alpha_patterns_;    // by component
};

}  // namespace lens::adapter
