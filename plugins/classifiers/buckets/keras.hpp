// Keras 3 numbers a layer's weights in the order of their creation, as in `dense.vars.0`, instead of naming them.
#pragma once

#include <optional>

#include "subject.hpp"

namespace lens::buckets {

// The number of such a weight, or nothing for any other tensor.
std::optional<std::size_t> keras_position(const Subject& subject);

// A layer's weights by their numbers. One that the checkpoint lacks is null.
using KerasLayer = std::span<const Subject* const>;

// The senses of the name that the weight would have, judged by the layer's name and the shapes of its weights.
Senses keras_senses(KerasLayer layer, std::size_t position);

// Whether it is an optimizer's sum or mean of squares in an .h5 file, which does name its weights.
bool is_keras_second_moment(const Subject& subject);

}  // namespace lens::buckets
