lens_plugin_library(lens_logits
  SOURCES kernels.cpp position.cpp shapes.cpp summary.cpp tally.cpp
  LIBRARIES PkgConfig::hwy)
lens_bundled_plugin(logits FOR_COMMANDS
  SOURCES analyzer.cpp findings.cpp logits.cpp metrics.cpp pairing.cpp records.cpp terminal.cpp
  LIBRARIES lens_logits fmt::fmt)
lens_embed_rules(logits)
