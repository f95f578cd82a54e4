// Holds the weights of one model against the quantization that its documents declare.
#pragma once

#include <lens/sdk/analyzer.hpp>

#include "siblings.hpp"

namespace lens::quantization {

struct Model {
  std::vector<const Weight*> weights;
  std::map<std::string_view, Document> documents;  // the loaded ones, by name
  std::vector<Document> subclasses;                // one for each file that has tensors of torchao
};

struct Judgement {
  std::string_view file;  // of the declaration
  DemandsByWeight demands;
};

// The demands refer to static text only.
Judgement judge_declared(const Model& model, Checkpoint& checkpoint, Faults& faults);

}  // namespace lens::quantization
