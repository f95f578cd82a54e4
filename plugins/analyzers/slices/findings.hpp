#pragma once

#include "burst.hpp"
#include "design.hpp"

namespace lens::slices {

// One finding for the tensors that have the same fault in the same share, or in the same lines.
std::vector<Finding> findings_of(const std::vector<Judged>& bands);
// Why a band could not be judged, if one could not.
std::optional<std::string> doubt_about(const std::vector<Judged>& bands);
Finding finding_of(const Tensor& tensor, const std::vector<Burst>& bursts);

}  // namespace lens::slices
