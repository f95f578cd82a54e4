lens_plugin_library(lens_quant LIBRARIES folding footprint mapping fmt::fmt)
lens_bundled_plugin(quant FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_quant)
lens_embed_rules(quant)
