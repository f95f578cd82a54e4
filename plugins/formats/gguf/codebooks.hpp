// The block types whose values are rows of a codebook. They have no decoder in a build without the codebooks.
#pragma once

#include <lens/sdk/format.hpp>

namespace lens::gguf {

Encoding iq1_s_blocks();
Encoding iq1_m_blocks();
Encoding iq2_xxs_blocks();
Encoding iq2_xs_blocks();
Encoding iq2_s_blocks();
Encoding iq3_xxs_blocks();
Encoding iq3_s_blocks();

}  // namespace lens::gguf
