#include "odd_names.hpp"

#include <lens/sdk/tensor.hpp>

#include "lib/file_names/file_names.hpp"

namespace model_folder {
namespace {

// A folder with more holds data.
constexpr std::size_t max_odd_names = 64;

// These are not opened. That saves a request for each, and some data sets are HDF5, with NaN for missing values.
bool is_text_or_data(std::string_view file) {
  constexpr std::string_view endings =
      "md rst txt pdf html htm css js xml json jsonl yaml yml toml ini cfg csv tsv log out err lock py ipynb sh jinja "
      "tiktoken png jpg jpeg gif svg webp wav mp3 flac ogg mp4 webm parquet arrow nc nc4 cdf mat h5ad loom "
      "license licence notice readme";
  return lens::has_word(endings, lens::lowered(last_part(file))) || file.find("tfevents") != file.npos;
}

// "model.safetensors.corrupt", "model.bak", or what a download has left.
bool is_put_aside(std::string_view file, lens::FileTypes types) {
  if (lens::has_word("gz z bz2 xz lzma lz4", last_part(file))) return false;
  const std::string_view before_ending = file.substr(0, file.rfind('.'));
  const std::string_view before_mark = file.substr(0, file.find_first_of("_-~ ", before_ending.size()));
  return lens::has_word("bak backup old orig", last_part(file)) || file.ends_with('~') ||
         file_names::is_weights(before_ending, types) || file_names::is_weights(before_mark, types) ||
         file_names::promises_checkpoint(file, types);
}

bool has_format(const Folder& folder, const std::string& file) {
  try {
    return folder.catalog().has_format(folder.path_of(file));
  } catch (const lens::Error& error) {
    // A pipe or a link to nowhere is no sign of weights.
    if (error.status() == LENS_UNSUPPORTED || error.status() == LENS_NOT_FOUND) return false;
    throw;
  }
}

}  // namespace

void add_odd_names(Folder& folder, const Place& place) {
  Names files = folder.files_left();
  std::erase_if(
      files, [&](const std::string& file) { return is_text_or_data(file) || is_put_aside(file, folder.file_types()); });
  if (files.size() > max_odd_names) return;
  std::vector<char> is_read(files.size());
  folder.catalog().for_each(files.size(), [&](std::size_t i) { is_read[i] = has_format(folder, files[i]); });
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (is_read[i] == 0 || folder.is_entered(files[i])) continue;
    add_candidate(folder, candidate_of(files[i], folder.file_types()),
                  {.prefix = place.prefix + files[i] + '.', .is_side = true});
  }
}

}  // namespace model_folder
