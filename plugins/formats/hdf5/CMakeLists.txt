pkg_search_module(libhdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)

lens_bundled_plugin(hdf5 FORMAT ON_DEMAND
  LIBRARIES alignment file_names json_walk torch zip PkgConfig::isal PkgConfig::libhdf5 PkgConfig::zstd)
target_compile_definitions(hdf5 PRIVATE H5_USE_110_API)
