// A list of SHA-256s, as sha256sum, shasum, openssl and certutil print them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

struct ListedHash {
  std::string hex;   // in lower case
  std::string name;  // empty if the hash stands alone
};

// Other lines are passed over.
std::vector<ListedHash> parse_hash_list(std::string_view bytes);
