#include "support/secrets.hpp"

#include <re2/re2.h>

#include <cctype>
#include <charconv>
#include <map>
#include <mutex>

#include "support/address.hpp"

namespace lens::core {
namespace {

constexpr std::string_view first_mark = "***";
// A shorter piece of a secret could as well be a word of the message.
constexpr std::size_t telling_length = 8;

// Both include the '@' after a login, or the character that opens a query.
struct Secret {
  std::string text;
  std::string mark;

  [[nodiscard]] bool is_login() const { return mark.ends_with('@'); }
};

struct Vault {
  std::mutex mutex;
  std::map<std::string, std::vector<Secret>> by_host;
  std::string folded_values;  // of every password, token and signature, one on each line
  std::string folded_masked;  // of every address after masking; what stands here is no secret
};

Vault& vault() {
  static Vault one;
  return one;
}

// In lower case and percent-decoded, with the offset in the original at which each character starts.
struct Folded {
  std::string text;
  std::vector<std::size_t> starts;

  explicit Folded(std::string_view original) {
    for (std::size_t i = 0; i < original.size(); ++i) {
      starts.push_back(i);
      unsigned byte = static_cast<unsigned char>(original[i]);
      for (unsigned decoded = 0; byte == '%' && i + 2 < original.size(); i += 2, byte = decoded) {
        const char* digits = original.data() + i + 1;
        if (std::from_chars(digits, digits + 2, decoded, 16).ptr != digits + 2) break;
      }
      text += static_cast<char>(std::tolower(static_cast<int>(byte)));
    }
    starts.push_back(original.size());
  }
};

// Empty for a path, and so for a mistyped address.
std::string host_of(std::string_view masked_text) {
  static const RE2 start(R"(^[\w+-]+://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:%&]*))", RE2::Latin1);
  std::string host;
  RE2::PartialMatch({masked_text.data(), masked_text.size()}, start, &host);
  return Folded(host).text;
}

std::string mark_for(std::vector<Secret>& secrets, std::string_view before, std::string_view value,
                     std::string_view after) {
  const std::string text = fmt::format("{}{}{}", before, value, after);
  std::size_t number = 1;
  for (const Secret& other : secrets) {
    if (other.text == text) return other.mark;
    number += other.is_login() == !after.empty() ? 1 : 0;
  }
  secrets.push_back({text, fmt::format("{}**{}{}", before, number == 1 ? "*" : fmt::format("{}**", number), after)});
  return secrets.back().mark;
}

// The value after `separator`. One that is too short to be told from a word keeps some of what precedes it.
void remember_value(std::string_view pair, char separator) {
  const std::string text = Folded(pair).text;
  const std::size_t length = std::max(text.size() - (text.find(separator) + 1), telling_length);
  const std::string line = text.substr(text.size() - std::min(length, text.size())) + '\n';
  if (vault().folded_values.find(line) == std::string::npos) vault().folded_values += line;
}

bool exists_here(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

// Most text can be passed over without compiling a pattern.
bool may_hold_secret(std::string_view text) {
  return text.find_first_of("@?#&%") != std::string_view::npos || std::ranges::count(text, ':') > 1;
}

// The "--flag=" or "-f" before a value.
std::size_t flag_length(const std::string& word) {
  if (!word.starts_with('-')) return 0;
  if (!word.starts_with("--")) return std::min<std::size_t>(word.size(), 2);
  const std::size_t end = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-");
  return end != std::string::npos && word[end] == '=' ? end + 1 : 0;
}

// Whether a word is of no use alone, and so may be the rest of the one before it.
bool may_continue(const std::string& word) {
  if (word.starts_with('-') || exists_here(word)) return false;
  static const RE2 file_name(R"([^@=\\]*\.[a-z][a-z0-9]{1,10})", RE2::Latin1);
  const bool is_missing_file =
      RE2::FullMatch(word, file_name) && exists_here(std::filesystem::path(word).parent_path() / ".");
  return !begins_an_address(word) && !is_missing_file;
}

std::size_t end_in(const std::string& text, std::string_view part) {
  return part.empty() ? 0 : static_cast<std::size_t>(part.data() - text.data()) + part.size();
}

}  // namespace

std::string masked(const std::string& text, const std::filesystem::path& folder) {
  if (!may_hold_secret(text) || exists_here(folder / text)) return text;
  const auto [scheme, login, query] = parts_of_address(text);
  if (login.empty() && query.empty()) return text;
  const std::string start = text.substr(0, end_in(text, login) - login.size());
  if (end_in(text, login) == text.size()) return start + std::string(first_mark);
  const std::size_t middle_at = login.empty() ? 0 : end_in(text, login) + 1;
  const std::string middle = text.substr(middle_at, text.size() - query.size() - middle_at);

  const std::lock_guard lock(vault().mutex);
  std::vector<Secret>& secrets = vault().by_host[host_of(start + (login.empty() ? "" : "@") + middle)];
  std::string result = start + (login.empty() ? "" : mark_for(secrets, "", login, "@")) + middle;
  if (!query.empty())
    result += mark_for(secrets, query.substr(0, query.starts_with('%') ? 3 : 1),
                       query.substr(query.starts_with('%') ? 3 : 1), "");
  remember_value(login, ':');
  for (const std::string_view parameter : secret_parameters(query)) remember_value(parameter, '=');
  vault().folded_masked += Folded(result).text + '\n';
  return result;
}

std::vector<std::string> masked_words(const std::vector<std::string>& words) {
  std::vector<std::string> result;
  for (std::size_t i = 0; i < words.size();) {
    const std::string flag = words[i].substr(0, flag_length(words[i]));
    const std::string value = words[i].substr(flag.size());
    std::string whole = value;
    std::size_t end = ++i;
    if ((value.find_first_of(":;?\\") != std::string::npos || value.find("//") != std::string::npos) &&
        !exists_here(value)) {
      while (end < words.size() && may_continue(words[end])) whole += ' ' + words[end++];
    }
    const AddressParts parts = end > i ? parts_of_address(whole) : AddressParts();
    const std::size_t login_end = end_in(whole, parts.login);
    const std::size_t login_start = login_end - parts.login.size();
    const bool is_cut = login_start < value.size() && login_end > value.size();
    result.push_back(flag + (is_cut ? value.substr(0, login_start) + std::string(first_mark) : masked(value)));
    for (std::size_t at = value.size() + 1; i < end; at += words[i++].size() + 1) {
      const bool is_secret = at < login_end || at + words[i].size() > whole.size() - parts.query.size();
      result.push_back(is_secret ? std::string(first_mark) : masked(words[i]));
    }
  }
  return result;
}

std::string revealed(std::string_view text) {
  std::string result(text);
  const std::lock_guard lock(vault().mutex);
  if (vault().by_host.empty()) return result;
  const auto secrets = vault().by_host.find(host_of(text));
  if (secrets == vault().by_host.end()) return result;
  // The query first, and then the login in what comes before it.
  for (const bool logins : {false, true}) {
    const Secret* first = nullptr;
    std::size_t first_at = std::string_view::npos;
    for (const Secret& secret : secrets->second) {
      const std::size_t at = secret.is_login() == logins ? text.find(secret.mark) : std::string_view::npos;
      if (at < first_at) std::tie(first, first_at) = std::pair(&secret, at);
    }
    if (first != nullptr) result.replace(first_at, first->mark.size(), first->text);
    text = text.substr(0, first_at);
  }
  return result;
}

std::string revealed_address(std::string_view address) {
  if (address.ends_with("://***")) {
    throw unavailable(
        fmt::format("{}: the address ends in the middle of a password, or its port is no number. Put it "
                    "in quotes if it holds a space, '&' or ';'.",
                    address));
  }
  std::string actual = revealed(address);
  if (actual == address || host_of(address).empty()) return actual;
  const AddressParts parts = parts_of_address(actual);
  if (has_literal_paths(parts.scheme) && !parts.query.empty()) {
    throw unavailable(
        fmt::format("{}: a signed query works only in the https:// address that it was made for. Give that "
                    "whole address, or leave the query out to use your own credentials.",
                    address));
  }
  if (parts.login.find_first_of("/?#") != std::string_view::npos) {
    throw unavailable(
        fmt::format("{}: it is unclear where the host begins. Give the address once, and write '/', '?' "
                    "and '#' in a password as %2F, %3F and %23, and '@' in a web path as %40. A store's "
                    "keys go in its variables or files.",
                    address));
  }
  return actual;
}

std::string scrubbed(std::string_view message) {
  std::string text(message);
  const std::lock_guard lock(vault().mutex);
  if (vault().by_host.empty()) return text;
  for (const auto& [host, secrets] : vault().by_host) {
    for (const Secret& secret : secrets) {
      for (std::size_t at = 0; (at = text.find(secret.text, at)) != std::string::npos; at += secret.mark.size()) {
        const bool is_in_a_word = at > 0 && std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0;
        if (!secret.is_login() || !is_in_a_word) text.replace(at, secret.text.size(), secret.mark);
      }
    }
  }
  const Folded folded(text);
  std::string result;
  std::size_t done = 0;
  for (std::size_t i = 0; i + telling_length <= folded.text.size(); ++i) {
    const std::string_view piece = std::string_view(folded.text).substr(i, telling_length);
    if (vault().folded_values.find(piece) == std::string::npos ||
        vault().folded_masked.find(piece) != std::string::npos)
      continue;
    if (done == 0 || folded.starts[i] > done) result.append(text, done, folded.starts[i] - done).append(first_mark);
    done = folded.starts[i + telling_length];
  }
  return result.append(text, done);
}

Error with_address_mistake(std::string_view address, const Error& failure) {
  const AddressParts parts = parts_of_address(address);
  if (!host_of(address).empty() || failure.status() != LENS_NOT_FOUND || parts.scheme == "file") return failure;
  if (address == first_mark) {
    return not_found(
        "a word after an address names no file, and is not shown since it may be the rest of a secret. "
        "Check that path, or put the whole address in quotes.");
  }
  if (parts.scheme.empty() && revealed(address) == address) return failure;
  return not_found(
      fmt::format("'{}' looks like an address whose scheme is missing or mistyped, and no file has that "
                  "name. Begin it like https:// or s3://, with no space or quote before that.",
                  address));
}

}  // namespace lens::core
