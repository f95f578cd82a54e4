lens_bundled_plugin(integer SOURCES bytes.cpp config_groups.cpp packed.cpp plugin.cpp qweight.cpp LIBRARIES integer_codes)
