lens_bundled_plugin(adapter LIBRARIES json_walk mapping fmt::fmt PkgConfig::re2)
