lens_bundled_plugin(not-a-checkpoint SOURCES foreign.cpp not_a_checkpoint.cpp text.cpp LIBRARIES encoding file_names fmt::fmt)
