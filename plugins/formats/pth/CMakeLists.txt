lens_bundled_plugin(pth
  SOURCES archive.cpp contents.cpp encodings.cpp facts.cpp legacy.cpp members.cpp pth.cpp record.cpp sparse.cpp
  LIBRARIES torch small_floats)
