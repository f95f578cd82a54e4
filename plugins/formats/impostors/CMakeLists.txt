lens_bundled_plugin(impostors SOURCES foreign.cpp impostors.cpp text.cpp LIBRARIES file_names fmt::fmt)
