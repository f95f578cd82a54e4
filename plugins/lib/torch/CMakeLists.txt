lens_plugin_library(torch
  SOURCES buffers.cpp calls.cpp census.cpp dtypes.cpp item.cpp lists.cpp names.cpp numpy.cpp opaque.cpp topics.cpp
    unsafe.cpp values.cpp view.cpp walk.cpp
  LIBRARIES pickle zip fmt::fmt)
