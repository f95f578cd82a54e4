// The masking of addresses. Each line of the input is a word of a command line.
#include "support/secrets.hpp"

#include "support/address.hpp"
#include "support/text.hpp"
#include "targets.hpp"

namespace lens::fuzz {

bool fuzz_secrets(const Files& files) {
  const std::string* lines = files.find("words");
  if (lines == nullptr) return false;
  const std::vector<std::string> words = core::split(*lines, '\n');
  const std::vector<std::string> shown = core::masked_words(words);
  if (shown.size() != words.size()) fail("masking changes the number of words");
  for (const std::string& word : words) {
    const std::string address = core::masked(word);
    const std::string_view login = core::parts_of_address(word).login;
    // Text may hold marks of its own, and a login that is cut short is of no use to anyone.
    const bool is_kept =
        word.find("**") == std::string::npos && (login.empty() || login.end() != std::string_view(word).end());
    if (is_kept && core::revealed(address) != word) fail("an address does not come back as it was typed");
    core::with_address_mistake(address, not_found(core::scrubbed(word)));
  }
  return shown != words;
}

}  // namespace lens::fuzz
