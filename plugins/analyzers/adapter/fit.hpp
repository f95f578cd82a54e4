// An adapter against the modules of its base.
#pragma once

#include "declared.hpp"
#include "lib/adapters/base.hpp"

namespace lens::adapter {

struct Adapter {
  const Contents& contents;
  const Settings* settings;   // null without a config
  std::uint64_t token_count;  // of a tokenizer beside it, or 0
};

// Says what kept it from deciding whether the adapter fits, or nothing.
std::string check_fit(const Adapter& adapter, Base& base, Report& report);

}  // namespace lens::adapter
