// The analyzers that loaders make of the files which the user names.
#pragma once

#include "plugins/registry.hpp"

namespace lens::core {

class Detectors {
 public:
  Detectors(const std::vector<std::string>& paths, Registry& registry);

  [[nodiscard]] const std::deque<AnalyzerOffer>& offers() const { return offers_; }

 private:
  void load(const LoaderOffer& loader, const std::vector<lens_str>& paths);

  std::vector<Owned> loaded_;
  std::deque<AnalyzerOffer> offers_;
};

}  // namespace lens::core
