// torchao flattens its tensor subclasses for safetensors, and describes each in `__metadata__` under its name.
#pragma once

#include "header.hpp"

namespace safetensors {

inline bool is_subclass_record(std::string_view value) { return value.starts_with(R"({"_type":)"); }

// Adds the document of lib/subclasses, if the file has a part of such a tensor.
void add_subclass_records(const lens::Source& source, const Header& header, lens::Catalog& catalog);

}  // namespace safetensors
