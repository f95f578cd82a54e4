// What the name of a save says about its place in a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lens {

using Series = std::vector<std::optional<double>>;

inline std::vector<double> known_of(const Series& series) {
  std::vector<double> known;
  for (const std::optional<double>& value : series) {
    if (value) known.push_back(*value);
  }
  return known;
}

inline constexpr std::string_view step_words = "step steps globalstep iter iters iteration update updates ba";
inline constexpr std::string_view epoch_words = "epoch ep";

// The first word of the name that is one of `words`, or nothing.
std::string word_among(std::string_view name, std::string_view words);

// The last number that follows one of `words`.
std::optional<double> number_after(std::string_view name, std::string_view words);

// The last number in a name.
std::optional<std::uint64_t> number_in(std::string_view name);

// "last.ckpt", "last-v1.ckpt", "checkpoint_latest.pt": the name under which a trainer keeps its newest save.
bool means_last(std::string_view name);

// As in "epoch=3-val_loss=0.32.ckpt".
std::optional<double> loss_in(std::string_view name);

// Without a URL's credentials and query.
std::string printable(std::string_view address);

// The last segment of an address, safe to print.
std::string last_segment(std::string_view address);

// The names without the folders and the file name that all of them share.
std::vector<std::string> short_labels(const std::vector<std::string>& names);

// The step number of each name that has one, if there is a way to read them in which they never fall.
Series step_numbers(const std::vector<std::string>& names);

}  // namespace lens
