#include <lens/sdk/export.hpp>

#include "classifier.hpp"

LENS_PLUGIN("buckets", "Sorts tensors into buckets, components and roles by name, shape, dtype and siblings",
            lens::classifier<lens::buckets::Classifier>())
