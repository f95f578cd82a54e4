lens_bundled_plugin(layout SOURCES layout.cpp lists.cpp LIBRARIES alignment fmt::fmt)
