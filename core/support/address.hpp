// Where the secrets are in text that may be an address, however it was mistyped.
#pragma once

#include "support/basics.hpp"

namespace lens::core {

// Each part points into the text, and is empty if there is none.
struct AddressParts {
  std::string_view scheme;  // also a misspelt one, or one with the wrong punctuation around it
  std::string_view login;   // the user and the password or token, without the '@'
  std::string_view query;   // from the character that opens it to the end; only if it may be a secret
};

// A login that no '@' follows was cut short, as by a shell.
AddressParts parts_of_address(std::string_view text);

// Whether the scheme's paths are names in which '?' and '#' mean nothing.
bool has_literal_paths(std::string_view scheme);

// Whether the text begins with a scheme or a host, so that it is not the rest of the word before it.
bool begins_an_address(std::string_view text);

// The `name=value` pairs of a query whose names speak of a signature, a key or the like.
std::vector<std::string_view> secret_parameters(std::string_view query);

}  // namespace lens::core
