// Classifies tensors that are described in text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/classifier.hpp>

// Each description is a name, a shape such as `8x4` or `-` for a scalar, and optionally a dtype other than F32.
std::vector<lens::Class> classify(const std::vector<std::string>& descriptions);

// Each line is `DESCRIPTION -> BUCKET COMPONENT TAGS...`. Together, the lines are one checkpoint.
void check_table(std::string_view table);
