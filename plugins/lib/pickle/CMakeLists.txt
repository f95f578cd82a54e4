lens_plugin_library(pickle LIBRARIES codecs fmt::fmt)
