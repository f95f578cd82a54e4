// Formats that can be named, for when no plugin reads them.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include <lens/sdk/target.hpp>

#include "lib/file_names/waiting_formats.hpp"

namespace not_a_checkpoint {

inline constexpr auto unread_types = std::to_array<lens::FileType>({
    // Their formats are not loaded yet.
    file_names::flax,
    file_names::gguf,
    file_names::hdf5,
    file_names::joblib,
    file_names::numpy,
    file_names::onnx,
    file_names::orbax_markers,
    file_names::orbax_support,
    // No bundled format reads these.
    {LENS_TYPE_RUNTIME, "*.tflite", "TFL3", 4, "a TensorFlow Lite model"},
    {.kind = LENS_TYPE_RUNTIME,
     .names =
         "*.ot *.pb *.mlmodel *.engine *.plan *.pte *.ort *.onnx_data *.onnx.data *.nemo *.t7 *.pdparams *.caffemodel"},
    {.names = "*.pb *.index *.data-0*", .description = "a TensorFlow file"},
    {.signature = "lmgg", .description = "a GGML file"},
    {.signature = "tjgg", .description = "a GGML file"},
});

struct Foreign {
  std::string what;
  std::string_view remedy;
};

std::optional<Foreign> identify_foreign(const lens::Target& target);

}  // namespace not_a_checkpoint
