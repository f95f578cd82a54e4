#include "lib/torch/census.hpp"

#include "lib/torch/topics.hpp"

namespace torch {

void Census::add(std::string_view name) {
  if (may_have_model_) return;
  const Topic topic = topic_of(name);
  const std::string words = words_of(name);
  // NNX's optimizers hold the model itself.
  if (topic >= Topic::random && !has_phrase(words, "optimizer_model")) {
    has_state_ = true;
    return;
  }
  const bool is_bookkeeping = topic == Topic::schedule || ends_with_phrase(words, "step steps epoch iteration key");
  may_have_model_ = !is_bookkeeping || names_weights(name);
}

void Census::judge(const std::string& folder, lens::Catalog& catalog) const {
  if (may_have_model_ || !has_state_) return;
  const std::string path = folder.substr(0, folder.find_last_not_of('/') + 1);
  const std::string name = path.substr(path.rfind('/') + 1);
  if (topic_of(name) < Topic::random && !has_phrase(words_of(name), "opt training_state")) catalog.mark_side();
}

}  // namespace torch
