lens_bundled_plugin(layout SOURCES layout.cpp lists.cpp LIBRARIES folding alignment fmt::fmt)
