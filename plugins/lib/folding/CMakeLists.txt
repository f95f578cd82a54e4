lens_plugin_library(folding SOURCES fold.cpp wording.cpp LIBRARIES alignment)
