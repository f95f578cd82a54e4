#pragma once

#include <set>
#include <span>

#include "engine/input.hpp"

namespace lens::core {

// The host's side of `lens_comparison`.
class Comparison {
 public:
  // Runs it. `flags` are LENS_COMPARE_...
  Comparison(Input& base, Input& other, const AnalyzerOffer& analyzer, std::span<const lens_pair* const> pairs,
             std::uint32_t flags, Run& run);
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  [[nodiscard]] const lens_comparison* abi() const { return &abi_; }

  [[nodiscard]] bool involves(const Input& input) const { return &input == &base_ || &input == &other_; }

 private:
  static Comparison& from(const lens_comparison* abi) { return *static_cast<Comparison*>(abi->host_data); }

  void add_pair(const lens_pair& pair);
  void gather_metrics(const AnalyzerSet& analyzers);
  void fill_abi();
  void set_metric(std::size_t pair, std::string_view name, double value);
  void judge();

  Input& base_;
  Input& other_;
  Run& run_;
  std::vector<PairScan> scans_;
  Checkpoint rows_;  // a tensor for each pair, so that rules see pairs as they see tensors
  bool is_judged_ = false;
  std::set<std::pair<std::string, std::string>> reported_;  // rules and names
  lens_comparison abi_{};
};

}  // namespace lens::core
