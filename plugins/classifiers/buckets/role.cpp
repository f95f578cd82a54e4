// A number in a name either counts copies (`layers.3`) or names a job (`fc2`). In doubt it names a job: a lost peer
// costs a little sensitivity, and a wrong one costs a false alarm.
#include "labels.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

enum class Counts { jobs, stages, layers, experts, sequence };

// A number with its surroundings.
struct Place {
  Senses label;        // of the word before it
  bool is_segment;     // `layers.3`, not `layers_3`
  bool before_number;  // the `layer1` of `layer1.0`
  bool is_last;
  bool is_bare;  // it numbers a single module, as in `2.weight`, and not a block of them
};

// Decides what each number of one name counts, from left to right.
class Counter {
 public:
  explicit Counter(bool guess_lists) : guess_lists_(guess_lists) {}

  Counts next(const Place& place, const Segment* segment_before) {
    const Counts counts = decide(place, segment_before);
    in_expert_ |= counts == Counts::experts;
    in_layer_ |= counts != Counts::jobs && counts != Counts::stages;
    return counts;
  }

 private:
  [[nodiscard]] Counts decide(const Place& place, const Segment* segment_before) const {
    if (place.label.any(expert)) return Counts::experts;
    if (in_expert_ || place.label.any(jobs)) return Counts::jobs;
    if (place.label.any(stack)) {
      if (!place.is_segment && place.before_number) return Counts::stages;
      // Inside a layer, a list of bare modules is a sequence of jobs, as is T5's list of sublayers.
      const bool sublayer = place.label.any(sublayers) || (segment_before != nullptr && segment_before->any(jobs));
      return in_layer_ && (place.is_last || place.is_bare || sublayer) ? Counts::jobs : Counts::layers;
    }
    if (!guess_lists_ || in_layer_ || !place.is_segment || place.is_last) return Counts::jobs;
    // The positions in an nn.Sequential also count its activations, so they are no depth.
    return place.is_bare ? Counts::sequence : Counts::layers;
  }

  bool guess_lists_;
  bool in_layer_ = false;
  bool in_expert_ = false;
};

// With `guess_lists`, the first numbered list counts layers whatever its name.
Role with_wildcards(Path path, bool guess_lists, bool join_stages) {
  constexpr std::size_t usual_length = 112;
  Role role;
  role.text.reserve(usual_length);
  Counter counter(guess_lists);
  for (std::size_t i = 0, segment_at = 0; i < path.size(); segment_at += path[i++]->text.size() + 1) {
    const Segment& segment = *path[i];
    const char* copied = segment.text.data();
    for (const Number& found : segment.numbers) {
      const bool is_segment = segment.any(number);
      const std::size_t label_at = is_segment && i > 0 ? i - 1 : i;
      const Place place{is_segment ? path[label_at]->ending : found.label, is_segment,
                        i + 1 < path.size() && path[i + 1]->any(number), i + 1 == path.size(),
                        i + 2 == path.size() && path.back()->any(weight, bias, statistic)};
      const Counts counts = counter.next(place, label_at > 0 ? path[label_at - 1] : nullptr);
      if (counts == Counts::jobs || (counts == Counts::stages && !join_stages)) continue;
      role.spans_stages |= counts == Counts::stages;
      if (counts == Counts::layers) {
        role.layer = numbering::number(found.digits).value_or(unknown);
        role.layer_at = segment_at + static_cast<std::size_t>(found.digits.data() - segment.text.data());
      }
      role.text.append(copied, found.digits.data()) += '*';
      copied = found.digits.data() + found.digits.size();
    }
    role.text.append(copied, segment.text.data() + segment.text.size()) += i + 1 < path.size() ? '.' : ' ';
  }
  return role;
}

// Wide floats hold the same values whatever their dtype. Narrow ones and integers are scaled.
std::string_view dtype_class(const Subject& subject) {
  return subject.kind() == Kind::floating && !subject.is_one_byte() ? "float" : subject.tensor.dtype_name();
}

}  // namespace

Role role_of(const Subject& subject, std::string_view bucket) {
  // A ResNet's stages have too few blocks to compare, and differ only in their numbers of channels.
  const auto shape = subject.tensor.shape();
  const bool join_stages = (bucket == bucket::kernel && shape.size() > 2) || bucket == bucket::norm_scale;
  Role role = with_wildcards(subject.path, false, join_stages);
  if (role.layer == unknown && bucket != bucket::optimizer) role = with_wildcards(subject.path, true, join_stages);
  role.text.append(bucket).append(" ").append(dtype_class(subject)) += '[';
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) role.text += ',';
    role.text += role.spans_stages && axis < 2 ? "*" : std::to_string(shape[axis]);
  }
  role.text += ']';
  return role;
}

}  // namespace lens::buckets
