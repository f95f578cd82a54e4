find_package(BZip2 REQUIRED)
pkg_check_modules(lz4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(lzma REQUIRED IMPORTED_TARGET liblzma)
lens_bundled_plugin(joblib FORMAT LIBRARIES ndarray BZip2::BZip2 PkgConfig::lz4 PkgConfig::lzma)
