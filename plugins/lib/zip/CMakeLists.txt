lens_plugin_library(zip LIBRARIES codecs fmt::fmt PkgConfig::isal)
