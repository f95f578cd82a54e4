// What a checkpoint holds besides a model's parameters: logs, statistics of data, bounds, and empty stand-ins.
#pragma once

#include "labels.hpp"

namespace lens::buckets {

// A loss or a metric that was logged, by its name alone.
bool is_named_as_logged(const Subject& subject);
// Also a series of any name that is as long as such a one beside it.
bool is_logged(const Subject& subject);
// A mean, a variance or the like of some data, which has that data's unit.
bool is_data_statistic(const Subject& subject);
// The limit of a range, which may be open.
bool is_limit(const Subject& subject);
// An empty tensor that stands for a parameter that the layer does not have, and not for one that was left on other
// ranks.
bool is_absent_parameter(const Subject& subject);
// Nothing in its name says that it is a parameter. It may as well be data, a table or a bound.
bool is_of_unknown_kind(const Subject& subject, std::string_view bucket);

}  // namespace lens::buckets
