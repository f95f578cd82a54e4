// An item: the folder of one saved tree, or of JSON, a proto, a random key or whatever a custom handler wrote.
#pragma once

#include "formats/orbax/reading.hpp"

namespace orbax {

// Damaged or not.
bool is_item(const Folder& folder);

bool has_step_file(const Folder& folder);

void add_item(const Folder& folder, const std::string& prefix, Reading& reading);

// Items that are not a tree of arrays: JSON, protos, random keys, and whatever a custom handler wrote.
enum class Handler { tree, json, proto, random_key, custom };

// By the name of its class.
Handler handler_named(std::string_view name);

// Reads all that is in the folder. What may hold weights and has no reader is left unchecked. False if it is absent.
bool add_other_item(const Folder& item, Handler handler, const std::string& prefix, Reading& reading);

}  // namespace orbax
