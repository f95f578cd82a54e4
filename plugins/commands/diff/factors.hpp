// Brings an adapter's matrices into memory, a few at a time.
#pragma once

#include "merge_plan.hpp"

namespace lens::diff {

// The two-input analyzer. Its detail is the tensor's values as floats.
struct ValueReader {
  static constexpr const char* id = "tensor-values";
  using State = std::string;

  static AnalyzerSpec spec() { return {id, "Hands the values of a small tensor to a command"}; }
  static void update(State& state, const Block& block, const Block& /*same*/) {
    state.append(reinterpret_cast<const char*>(block.floats().data()), block.floats().size_bytes());
  }
  static void merge(State& state, const State& next) { state += next; }
  static void finish(const State& state, const Tensor& /*tensor*/, Metrics& metrics) { metrics.set_detail(state); }
};

// One tensor that a merge changes.
struct Adapted {
  Entry* entry;
  const Recipe* recipe;
  Update update = {};
  double scale = 1;
  double precision = 0;  // of the adapter's dtype
};

// Fills in all but the first two members. The host keeps what an analyzer hands over until its checkpoint is released,
// so the adapter is opened anew for each call.
void load_updates(const Session& session, const std::string& adapter_address, std::span<Adapted> batch);

}  // namespace lens::diff
