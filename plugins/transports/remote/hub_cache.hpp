// The files that the Hub's client has downloaded.
#pragma once

#include <string>
#include <string_view>

namespace lens::remote {

// Where the file or folder of an hf:// address lies. Throws if it was never downloaded.
std::string path_in_hub_cache(std::string_view address);

}  // namespace lens::remote
