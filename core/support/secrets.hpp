// The one place that holds the secrets of addresses. The command line and configs pass through `masked` before anything
// else reads them, so no message, report or command can print a secret, whatever it does to the text. Only a transport
// gets one back, and what it says passes through `scrubbed`. Safe on any thread.
#pragma once

#include <filesystem>

#include "support/basics.hpp"

namespace lens::core {

// Puts a mark in place of a login and of a secret query, as in "https://***@host/file?***". Other secrets of the same
// host get "**2**" and so on, so that different addresses stay different. A path that exists in `folder` stays as it
// is.
std::string masked(const std::string& text, const std::filesystem::path& folder = {});

// As `masked`, also for the value in `--flag=value`, and for an address that the shell has split into several words.
std::vector<std::string> masked_words(const std::vector<std::string>& words);

// Undoes `masked`, also after a path was joined onto the address. A mark is only ever undone for its own host.
std::string revealed(std::string_view text);

// As `revealed`, but refuses an address in which a transport could take a part of the password for the host or the
// path, or a signed query for part of a name.
std::string revealed_address(std::string_view address);

// Takes every known secret out of a message, and any eight characters in a row of one, in any case or percent-coding.
std::string scrubbed(std::string_view message);

// The failure to open a masked address, or a better one if the address itself shows the cause.
Error with_address_mistake(std::string_view address, const Error& failure);

}  // namespace lens::core
