lens_plugin_library(pickle
  SOURCES arena.cpp bytes.cpp count.cpp document.cpp input.cpp limits.cpp literals.cpp node.cpp salvage.cpp
  LIBRARIES codecs fmt::fmt)
