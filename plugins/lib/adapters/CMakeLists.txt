lens_plugin_library(adapters LIBRARIES json_walk mapping fmt::fmt PkgConfig::re2)
