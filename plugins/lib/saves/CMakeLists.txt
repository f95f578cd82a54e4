lens_plugin_library(saves LIBRARIES alignment file_names)
