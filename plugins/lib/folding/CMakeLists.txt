lens_plugin_library(folding SOURCES fold.cpp LIBRARIES alignment)
