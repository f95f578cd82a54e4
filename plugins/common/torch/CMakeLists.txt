lens_plugin_library(torch SOURCES dtypes.cpp item.cpp names.cpp numpy.cpp unsafe.cpp view.cpp walk.cpp
  LIBRARIES pickle zip fmt::fmt)
