lens_bundled_plugin(pth SOURCES archive.cpp members.cpp pth.cpp LIBRARIES pth_contents)
