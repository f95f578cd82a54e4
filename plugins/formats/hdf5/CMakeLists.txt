# Not every HDF5 has a file for pkg-config, and CMake's own module asks whichever h5cc is on PATH.
find_path(hdf5_include hdf5.h PATH_SUFFIXES hdf5/serial REQUIRED)
find_library(hdf5_library NAMES hdf5_serial hdf5 REQUIRED)

lens_bundled_plugin(hdf5 FORMAT ON_DEMAND
  LIBRARIES alignment file_names json_walk torch zip PkgConfig::isal PkgConfig::zstd "${hdf5_library}")
target_include_directories(hdf5 SYSTEM PRIVATE "${hdf5_include}")
target_compile_definitions(hdf5 PRIVATE H5_USE_110_API)
