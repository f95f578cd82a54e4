lens_plugin_library(torch LIBRARIES pickle zip fmt::fmt)
