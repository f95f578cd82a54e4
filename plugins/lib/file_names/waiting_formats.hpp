// The file types of the bundled formats that are loaded only when needed. The host does not ask a format that waits,
// so the not-a-checkpoint plugin, which is always loaded, declares these too.
#pragma once

#include <lens/sdk/file_type.hpp>

namespace file_names {

inline constexpr lens::FileType flax{LENS_TYPE_EXPORT, "*.msgpack"};
inline constexpr lens::FileType gguf{LENS_TYPE_WEIGHTS, "*.gguf", "GGUF", 0, "a GGUF file"};
inline constexpr lens::FileType hdf5{LENS_TYPE_WEIGHTS, "*.h5 *.hdf5 *.keras", "\x89HDF\r\n\x1A\n", 0, "an HDF5 file"};
inline constexpr lens::FileType joblib{LENS_TYPE_ARRAYS, "*.pkl *.joblib"};
inline constexpr lens::FileType numpy{LENS_TYPE_ARRAYS, "*.npy *.npz", "\x93NUMPY", 0, "a NumPy array"};
inline constexpr lens::FileType onnx{LENS_TYPE_EXPORT, "*.onnx"};
inline constexpr lens::FileType orbax_markers{LENS_TYPE_MARKER,
                                              "_METADATA manifest.ocdbt _CHECKPOINT_METADATA metadata/_ROOT_METADATA"};
inline constexpr lens::FileType orbax_support{LENS_TYPE_SUPPORT, "_sharding"};

}  // namespace file_names
