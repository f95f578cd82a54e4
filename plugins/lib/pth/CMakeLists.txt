# Torch's objects in a pickle, which the pickles of other formats can hold too.
lens_plugin_library(pth_contents
  SOURCES contents.cpp encodings.cpp imports.cpp legacy.cpp metadata.cpp payloads.cpp record.cpp saves.cpp sparse.cpp
  LIBRARIES torch small_floats)
