lens_plugin_library(torch LIBRARIES json_walk pickle zip fmt::fmt)
