// Reports what loading a pickle in Python would run.
#pragma once

#include <functional>

#include <lens/sdk/format.hpp>

#include "lib/pickle/document.hpp"

namespace pth {

// Adds `unsafe-pickle` if there is cause, and returns whether there was.
bool check_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog);

// Adds `unknown-call` if there is cause.
void list_unknown_calls(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog);

// Calls `load`, and then `check_imports`. Python runs a pickle as it reads it, so that is done even
// if `load` fails.
void load_checking_imports(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog,
                           const std::function<void()>& load);

}  // namespace pth
