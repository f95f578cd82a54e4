lens_plugin_library(pickle SOURCES arena.cpp bytes.cpp document.cpp input.cpp literals.cpp node.cpp salvage.cpp
  LIBRARIES codecs fmt::fmt)
