lens_plugin_library(lens_diff
  SOURCES compare.cpp constants.cpp entry.cpp explain.cpp findings.cpp heat_map.cpp json.cpp layouts.cpp
          renamed.cpp settings.cpp swapped.cpp text.cpp tolerance.cpp
  LIBRARIES folding mapping fmt::fmt)
lens_bundled_plugin(diff FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_diff)
lens_embed_rules(diff)
