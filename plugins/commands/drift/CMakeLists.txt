lens_plugin_library(lens_drift
  SOURCES json.cpp jumps.cpp losses.cpp names.cpp pairing.cpp progress.cpp run.cpp saves.cpp stillness.cpp text.cpp
          walk.cpp whole_model.cpp
  LIBRARIES alignment file_names fmt::fmt)
lens_bundled_plugin(drift FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_drift)
lens_embed_rules(drift)
