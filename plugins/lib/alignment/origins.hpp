// What an exported tensor was before the export. A format says so in the document "origins", which is an object with
// one such entry for each tensor's name. Its keys are those of the members below.
#pragma once

#include <map>

#include "scope.hpp"
#include "views.hpp"

namespace lens::alignment {

// A parameter that the tensor may stand for. One that is stored once for several has several.
struct Parameter {
  // "use": by what a layer does with it. "name": it has that name too. "guess": it takes part in that module.
  enum class By { use, name, guess };

  std::vector<std::string> names;  // spellings, the likeliest first
  By by = By::name;
  bool is_transposed = false;
  bool may_be_computed = false;  // from the parameter, and so may differ from it throughout
  // With `bands`, the parameter has this shape, and is cut into equal runs of rows that start at these elements.
  Shape shape = {};
  Shape bands = {};
};

struct Origin {
  enum class Kind {
    weight,
    table,    // numbers that may have been learned, or else computed
    scale,    // of a quantized weight or activation
    setting,  // a shape, a factor or an initial state
  };
  enum class Norm { no, maybe, yes };

  Kind kind = Kind::weight;
  bool is_generated = false;  // its name was made up, and may mean another tensor in another export
  bool is_transposed = false;
  Norm holds_norm = Norm::no;  // whether a batch norm after it was folded into it
  std::string opaque = {};     // why its values cannot be compared with a parameter's
  std::string bias = {};       // the stored name of its layer's
  std::optional<std::string> module = {};
  std::uint64_t position = 0;  // of its first use, in the order of running
  std::uint64_t uses = 1;
  std::string prefix = {};  // of the part that holds it
  std::vector<Parameter> sources = {};
};

using Origins = std::map<std::string, Origin, std::less<>>;

// By the tensors' names. Empty unless the checkpoint is an export.
Origins origins_of(const Input& input);

}  // namespace lens::alignment
