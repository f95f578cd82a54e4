#include "steps.hpp"

namespace lens::drift {
namespace {

std::optional<double> max_abs_diff(const Move& move) {
  return move.sums.count > 0 ? std::optional(move.max_abs_diff) : std::nullopt;
}

void write_move(const Run& run, const Move& move, Json& json) {
  json.begin_object(Json::Style::compact);
  json.key("name").value(move.name);
  json.key("component").value(run.tracks[move.track].component);
  json.key("rel_l2").value(move.sums.rel_l2());
  json.key("max_abs_diff").value(max_abs_diff(move));
  json.key("cosine").value(move.sums.cosine());
  json.key("changed_count").value(move.changed_count);
  json.end();
}

void write_interval(const Run& run, const Interval& interval, Json& json) {
  json.begin_object();
  json.key("from").value(run.steps[interval.from].target);
  json.key("to").value(run.steps[interval.to].target);
  json.key("rel_l2").value(interval.total.rel_l2());
  json.key("model_jump").value(interval.model_jump);
  json.key("unmatched_count").value(interval.unmatched_count);
  json.key("components").begin_object();
  for (const auto& [component, sums] : interval.components) {
    json.key(component).begin_object(Json::Style::compact);
    json.key("rel_l2").value(sums.rel_l2());
    json.end();
  }
  json.end();
  json.key("tensors").begin_array();
  for (const Move& move : interval.moves) write_move(run, move, json);
  json.end();
  json.end();
}

}  // namespace

void write_json(const Run& run, Json& json) {
  json.key("drift").begin_object();
  const Step* healthy = run.last_healthy();
  json.key("last_healthy").value(healthy != nullptr ? std::optional(healthy->target) : std::nullopt);
  json.key("left_out").begin_array(Json::Style::compact);
  for (const std::string& name : run.left_out) json.value(name);
  json.end();
  json.key("steps").begin_array();
  for (const Interval& interval : run.intervals) write_interval(run, interval, json);
  json.end();
  json.end();
}

void write_table(const Run& run, Json& rows) {
  rows.row("from", "to", "name", "component", "rel_l2", "max_abs_diff", "cosine", "changed_count");
  for (const Interval& interval : run.intervals) {
    for (const Move& move : interval.moves) {
      rows.row(run.steps[interval.from].target, run.steps[interval.to].target, move.name,
               run.tracks[move.track].component, move.sums.rel_l2(), max_abs_diff(move), move.sums.cosine(),
               move.changed_count);
    }
  }
}

}  // namespace lens::drift
