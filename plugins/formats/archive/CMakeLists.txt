lens_bundled_plugin(archive FORMAT LIBRARIES file_names zip fmt::fmt ZLIB::ZLIB)
