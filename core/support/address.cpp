#include "support/address.hpp"

#include <re2/re2.h>

#include <array>

namespace lens::core {
namespace {

using Piece = re2::StringPiece;

constexpr std::size_t nowhere = std::string_view::npos;

// Addresses need not be UTF-8, and their case does not matter.
struct AddressPattern : RE2 {
  explicit AddressPattern(const std::string& pattern) : RE2("(?is)" + pattern, RE2::Latin1) {}
};

struct Grammar {
  std::string fixed = R"((?:\d+\.\d+\.\d+\.\d+|\[[\da-f:.]+\]|localhost)(?::\d+)?)";
  std::string domain = R"([\w.-]+\.[a-z]{2,}(?::\d+)?)";
  std::string host_and_slash = "(?:" + fixed + "|" + domain + R"(|[\w.-]+:\d+)[/\\])";
  std::string known = "https?|s3a?|gc?s|hf";

  AddressPattern scheme_start{R"(^(?:\W*()" + known + R"() *(?:[:;]|//|\\\\)|\W*(https?)[/\\])" +
                              R"(|[^:@?]*?(\w+) *[:;]+ *[/\\])[:;/\\ ]*)"};
  // Without a scheme: a folder that was put before a login, what is left of a scheme, or quotes and spaces.
  AddressPattern folder_start{R"(^([^:@?]*/)[^:@?/]+:.*@)" + host_and_slash};
  AddressPattern stray_start{R"(^(?:[^:@?/]*[/\\]{2,}|\W*))"};
  AddressPattern known_scheme{known};
  AddressPattern literal_scheme{"s3a?|gc?s|hf"};
  AddressPattern any_host{R"((?:\[[^\]]*\]|[\w.\x80-\xff-]+)(?::\d+)?)"};
  AddressPattern fixed_host{fixed};
  AddressPattern leading_host{"^" + host_and_slash};
  AddressPattern at_before_host{"(@)" + host_and_slash};
  AddressPattern at_before_word{R"(@\D)"};
  AddressPattern path_then_query{R"(^(/[^?]*)\?[^@]*=)"};
  AddressPattern token{"^hf_|^api_org_|[a-z0-9]{20}"};
  AddressPattern at_revision{R"(^@(?:[^/]*$|(?:main|master|refs[^/]*|[\da-f]{7,}|v?\d+(?:\.\d+){0,2})/))"};
  AddressPattern secret_parameter{
      R"((?:[?&#]|%3f|%26) *([\w.-]*(?:sig|token|key|secret|cred|auth|pass|pwd|policy|jwt|x-amz-|x-goog-)[\w.-]*)"
      R"((?:\\?=|%3d)[^&]*))"};
  // Stricter, for where it could be part of a name such as "lr=1&tokens=5B" or "sweep?design=a".
  AddressPattern signed_query{
      R"((?:(?:[?&#]|%3f|%26) *(?:x-amz-[\w-]+|x-goog-[\w-]+|signature)|(?:\?|%3f)(?:.*(?:&|%26))? *(?:\w+[_-])?)"
      R"((?:sig|token|(?:api)?key|secret|credential|auth|password|policy|jwt))(?:\\?=|%3d))"};
};

const Grammar& grammar() {
  static const Grammar compiled;
  return compiled;
}

Piece piece_of(std::string_view text) { return {text.data(), text.size()}; }
bool is_all(std::string_view text, const RE2& pattern) { return RE2::FullMatch(piece_of(text), pattern); }
bool holds(std::string_view text, const RE2& pattern) { return RE2::PartialMatch(piece_of(text), pattern); }

struct Match {
  std::string_view whole;
  std::string_view group;  // the one that took part
};

Match match_in(std::string_view text, const RE2& pattern) {
  std::array<Piece, 4> groups;
  if (!pattern.Match(piece_of(text), 0, text.size(), RE2::UNANCHORED, groups.data(), groups.size())) return {};
  const Piece group = *std::max_element(groups.begin() + 1, groups.end());
  return {{groups[0].data(), groups[0].size()}, {group.data(), group.size()}};
}

std::size_t offset_in(std::string_view text, std::string_view part) {
  return part.empty() ? nowhere : static_cast<std::size_t>(part.data() - text.data());
}

std::string_view authority_of(std::string_view rest) { return rest.substr(0, rest.find_first_of("/?#")); }

// The '@' that ends the login, in what follows a scheme. A password may hold any character, so that
// "user:123/abc@host/x" has the shape of "host:8080/run@2/x". What looks more like a host decides.
std::size_t end_of_login(std::string_view rest) {
  const std::string_view authority = authority_of(rest);
  const std::size_t at = authority.rfind('@');
  const std::string_view host = authority.substr(at + 1);
  if (authority.find(':') == nowhere || is_all(host, grammar().fixed_host)) return at;
  std::string_view path = rest.substr(authority.size());
  if (!is_all(host, grammar().any_host) || !path.starts_with('/')) return rest.rfind('@');
  if (const Match query = match_in(path, grammar().path_then_query); !query.whole.empty()) path = query.group;
  if (const Match later = match_in(path, grammar().at_before_host); !later.whole.empty())
    return offset_in(rest, later.group);
  const bool may_be_user = at == nowhere && host.find('.') == nowhere && holds(path, grammar().at_before_word);
  return may_be_user ? authority.size() + path.rfind('@') : at;
}

// An address that was pasted twice, or after another one, has a second login in what seems to be its path.
std::size_t end_of_last_login(std::string_view rest, std::size_t end) {
  if (end != nowhere) end += rest.rfind(rest.substr(0, end + authority_of(rest.substr(end)).size()));
  const std::size_t second = rest.substr(0, rest.find('?', end + 1)).rfind("://");
  if (second == nowhere || second < end + 1) return end;
  const std::size_t at = end_of_login(rest.substr(second + 3));
  return at == nowhere ? end : second + 3 + at;
}

std::string_view login_in(std::string_view rest, std::string_view scheme) {
  std::size_t end = end_of_login(rest);
  if (end != nowhere && rest.substr(0, end).find(':') == nowhere && !holds(rest.substr(0, end), grammar().token)) {
    // As in the path "run@2/model.pt", and in "hf://gpt2@main/x".
    const bool is_name = scheme.empty()
                             ? !holds(rest.substr(end + 1), grammar().leading_host)
                             : (scheme == "hf" || scheme == "HF") && holds(rest.substr(end), grammar().at_revision);
    if (is_name) end = nowhere;
  }
  end = end_of_last_login(rest, end);
  if (end != nowhere) {
    // No login works here, so nothing is lost by hiding too much.
    if (scheme.empty() || has_literal_paths(scheme)) end = rest.rfind('@');
    const std::string_view login = rest.substr(0, end);
    // The '@' may be in the middle of a signature.
    return holds(login.substr(std::min(login.find('?'), end)), grammar().secret_parameter) ? rest : login;
  }
  const bool is_cut = is_all(scheme, grammar().known_scheme) && rest.find('/') == nowhere &&
                      authority_of(rest).find(':') != nowhere && !is_all(authority_of(rest), grammar().any_host);
  return is_cut ? rest : std::string_view();
}

std::string_view query_in(std::string_view rest, std::string_view scheme, bool has_host) {
  const std::size_t opening = rest.find_first_of("?#");
  const std::size_t named = offset_in(rest, match_in(rest, grammar().signed_query).whole);
  const bool has_pair = rest.find('=', opening) != nowhere;
  const bool is_query =
      is_all(scheme, grammar().known_scheme) ? !has_literal_paths(scheme) : has_pair && (has_host || !scheme.empty());
  const std::size_t start = is_query || named != nowhere ? std::min(opening, named) : nowhere;
  return start < rest.size() - 1 && !rest.empty() ? rest.substr(start) : std::string_view();
}

}  // namespace

AddressParts parts_of_address(std::string_view text) {
  const Match start = match_in(text, grammar().scheme_start);
  if (start.group == "file") return {start.group, {}, {}};
  std::string_view skipped = start.whole;
  if (skipped.empty()) skipped = match_in(text, grammar().folder_start).group;
  if (skipped.empty()) skipped = match_in(text, grammar().stray_start).whole;
  std::string_view rest = text.substr(skipped.size());
  AddressParts parts{start.group, login_in(rest, start.group), {}};
  const bool has_host = !parts.login.empty() || holds(rest, grammar().leading_host);
  // What was skipped as stray may have opened the query.
  rest = parts.scheme.empty() && parts.login.empty() ? text : rest.substr(parts.login.size());
  parts.query = query_in(rest, parts.scheme, has_host);
  return parts;
}

bool has_literal_paths(std::string_view scheme) { return is_all(scheme, grammar().literal_scheme); }

bool begins_an_address(std::string_view text) {
  constexpr std::size_t longest_scheme = 16;
  return holds(text.substr(0, longest_scheme), grammar().scheme_start) || holds(text, grammar().leading_host);
}

std::vector<std::string_view> secret_parameters(std::string_view query) {
  std::vector<std::string_view> parameters;
  for (Match next; !(next = match_in(query, grammar().secret_parameter)).whole.empty();) {
    parameters.push_back(next.group);
    query.remove_prefix(offset_in(query, next.whole) + next.whole.size());
  }
  return parameters;
}

}  // namespace lens::core
