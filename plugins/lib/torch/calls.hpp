// The calls that loading a pickle in Python would make, other than those that `unsafe.hpp` knows by their import.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/pickle/document.hpp"

namespace torch {

// A global's dotted path, under today's name of its module.
std::string modern(const pickle::Node& global);

// The path of a global, or of what getattr or functools.partial make of one. Any other owner is "object".
std::string resolve(const pickle::Node& node);

// Whether the object is a call that creates, overwrites or removes a file.
bool writes_files(const pickle::Node& object);

// The same for a method that is known only by its name.
bool is_writing_method(std::string_view name);

// What is called, and is known neither to be harmless nor to be unsafe. Sorted, and each once.
std::vector<std::string> unknown_calls(const pickle::Document& document);

}  // namespace torch
