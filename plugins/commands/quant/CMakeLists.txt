lens_plugin_library(lens_quant
  SOURCES cost.cpp json.cpp judgement.cpp measure.cpp metrics.cpp patterns.cpp rescaling.cpp sorting.cpp text.cpp
          totals.cpp
  LIBRARIES folding footprint mapping fmt::fmt)
lens_bundled_plugin(quant FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_quant)
lens_embed_rules(quant)
