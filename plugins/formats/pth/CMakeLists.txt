# Torch's objects in a pickle, which the pickles of other formats can hold too.
lens_plugin_library(pth_contents
  SOURCES contents.cpp encodings.cpp facts.cpp imports.cpp legacy.cpp payloads.cpp record.cpp saves.cpp sparse.cpp
  LIBRARIES torch small_floats)
lens_bundled_plugin(pth SOURCES archive.cpp members.cpp pth.cpp LIBRARIES pth_contents)
