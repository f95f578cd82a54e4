lens_bundled_plugin(drift FOR_COMMANDS
  SOURCES json.cpp jumps.cpp names.cpp pairing.cpp plugin.cpp progress.cpp run.cpp saves.cpp stillness.cpp text.cpp
          walk.cpp whole_model.cpp
  LIBRARIES alignment file_names fmt::fmt)
lens_embed_rules(drift)
