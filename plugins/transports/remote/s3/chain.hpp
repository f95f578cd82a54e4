#pragma once

#include "sources.hpp"

namespace lens::remote::s3 {

// The credentials of the first source that is set up, in botocore's order.
Found find_credentials(const Settings& settings, Client& client);

}  // namespace lens::remote::s3
