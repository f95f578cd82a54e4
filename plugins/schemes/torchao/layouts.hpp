// A decoder for each class. Each checks the parts, gives the weight its scheme and shape, and may throw a Refusal.
#pragma once

#include "subclass.hpp"

namespace lens::torchao {

struct Weight {
  const Subclass& subclass;
  integer::Candidate& candidate;
  std::map<std::string, Taken, std::less<>> parts = {};  // but the codes, by their names in the innermost subclass

  [[nodiscard]] std::optional<Taken> find(std::string_view part) const;
  [[nodiscard]] const Taken& at(std::string_view part) const;
};

WeightSpec::Decode int8_decoder(Weight& weight);
WeightSpec::Decode int4_decoder(Weight& weight);
WeightSpec::Decode cpu_int4_decoder(Weight& weight);
WeightSpec::Decode float8_decoder(Weight& weight);
WeightSpec::Decode nf4_decoder(Weight& weight);
WeightSpec::Decode mx_decoder(Weight& weight);
WeightSpec::Decode nvfp4_decoder(Weight& weight);

}  // namespace lens::torchao
