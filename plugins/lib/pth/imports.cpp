#include "lib/pth/imports.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

#include "lib/torch/calls.hpp"
#include "lib/torch/unsafe.hpp"

namespace pth {
namespace {

constexpr std::size_t max_named_imports = 10;
constexpr std::size_t max_named_calls = 40;

// A baseline that accepts one import must not accept another.
std::string key_of(const std::vector<std::string>& paths) { return lens::joined(paths, " "); }

}  // namespace

bool check_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog) {
  const std::vector<std::string> imports = torch::unsafe_imports(document, source);
  if (imports.empty()) return false;
  catalog.add(lens::Finding{
      .rule = lens::rule_id::unsafe_pickle,
      .message = fmt::format("the pickle imports {}, so loading it in Python can run a program. Nothing was run here",
                             lens::joined_up_to(imports, max_named_imports)),
      .advice = "Do not load it with weights_only=False unless you trust its author. Ask for a safetensors copy.",
      .file = source.name(),
      .key = key_of(imports)});
  return true;
}

void list_unknown_calls(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog) {
  const std::vector<std::string> calls = torch::unknown_calls(document);
  if (calls.empty()) return;
  catalog.add(lens::Finding{.rule = lens::rule_id::unknown_call,
                            .message = "loading it in Python calls " + lens::joined_up_to(calls, max_named_calls),
                            .file = source.name(),
                            .key = key_of(calls)});
}

void load_checking_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog,
                           const std::function<void()>& load) {
  try {
    load();
  } catch (const lens::Error& error) {
    if (pickle::is_about_content(error)) check_imports(document, source, catalog);
    throw;
  }
  check_imports(document, source, catalog);
}

}  // namespace pth
