lens_bundled_plugin(runs SOURCES plugin.cpp record.cpp zero_run.cpp LIBRARIES lens_bit_patterns fmt::fmt)
