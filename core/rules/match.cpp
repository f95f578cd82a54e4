#include "rules/match.hpp"

#include <lens/sdk/tensor.hpp>
#include <map>

namespace lens::core {
namespace {

std::string_view matched_dtype(const Tensor& tensor) { return tensor.is_decoded() ? tensor.scheme : tensor.dtype_name; }

bool fits_its_kind(const Match& match, const Tensor& tensor) {
  const auto allows = [](const std::vector<std::string>& values, std::string_view value) {
    return values.empty() || contains(values, value);
  };
  const auto is_tag = [&](const std::string& tag) { return has_word(tensor.tags, tag); };
  return allows(match.buckets, tensor.bucket) && allows(match.components, tensor.component) &&
         allows(match.dtypes, matched_dtype(tensor)) && (match.tags.empty() || std::ranges::any_of(match.tags, is_tag));
}

}  // namespace

Terms terms_of(const Rule& rule, const Tensor& tensor) {
  Terms terms{.severity = rule.severity};
  const auto any_fits = [&](const std::vector<Match>& matches) {
    return std::ranges::any_of(matches, [&](const Match& match) {
      if (!fits_its_kind(match, tensor)) return false;
      terms.depend_on_name |= !match.names.empty();
      return match.names.empty() || any_matches(match.names, tensor.name);
    });
  };
  terms.applies = (rule.match.empty() || any_fits(rule.match)) && !any_fits(rule.except);
  if (!terms.applies) return terms;
  for (const Param& param : rule.params) terms.params.push_back(param.value);
  for (const Override& override : rule.overrides) {
    if (!any_fits(override.match)) continue;
    for (const Param& param : override.params)
      terms.params.at(std::ranges::find(rule.params, param.name, &Param::name) - rule.params.begin()) = param.value;
    terms.severity = override.severity.value_or(terms.severity);
    terms.applies = override.enabled.value_or(terms.applies);
  }
  return terms;
}

TensorKinds::TensorKinds(const Checkpoint& checkpoint) {
  using Kind = std::array<std::string_view, 4>;
  std::map<Kind, std::uint32_t> numbers;
  std::vector<std::uint32_t> tied;
  auto last = numbers.end();
  for (std::size_t i = 0, members = checkpoint.member_count(); i < members; ++i) {
    const Tensor& tensor = checkpoint.at(i);
    const Kind kind{tensor.tags, tensor.bucket, tensor.component, matched_dtype(tensor)};
    if (last == numbers.end() || !std::ranges::equal(last->first, kind, same_text))
      last = numbers.try_emplace(kind, numbers.size()).first;
    of_members.push_back(last->second);
    (tensor.is_alias() ? tied : tied_last).push_back(static_cast<std::uint32_t>(i));
  }
  tied_last.insert(tied_last.end(), tied.begin(), tied.end());
  count = numbers.size();
}

}  // namespace lens::core
