lens_bundled_plugin(orbax FORMAT LIBRARIES codecs file_names json_walk torch fmt::fmt PkgConfig::isal)
