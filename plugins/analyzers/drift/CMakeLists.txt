lens_bundled_plugin(drift FOR_COMMANDS
  SOURCES json.cpp jumps.cpp plugin.cpp run.cpp steps.cpp stillness.cpp text.cpp
  LIBRARIES alignment file_names fmt::fmt)
lens_embed_rules(drift)
