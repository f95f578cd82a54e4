lens_plugin_library(ndarray SOURCES arrays.cpp dtype.cpp objects.cpp LIBRARIES pth_contents)
