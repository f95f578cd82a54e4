// The sources of temporary credentials. Each gives nothing if it is not set up, and throws if it is and fails, so that
// a run never goes on under another identity.
#pragma once

#include "settings.hpp"
#include "signature.hpp"
#include "transports/remote/credentials/refreshing.hpp"
#include "transports/remote/http/client.hpp"

namespace lens::remote::s3 {

using Found = std::optional<Expiring<Credentials>>;

Found from_process(const Settings& settings);
// For what only the AWS CLI can do. `feature` completes "the profile uses ...".
Found from_aws_cli(const Settings& settings, std::string_view feature);
Found from_web_identity(const Settings& settings, Client& client);
Found from_container(const Settings& settings, Client& client);
Found from_instance(const Settings& settings, Client& client);

// The credentials of the first source that is set up, in botocore's order.
Found find_credentials(const Settings& settings, Client& client);

}  // namespace lens::remote::s3
