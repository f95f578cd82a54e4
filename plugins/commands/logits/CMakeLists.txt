lens_plugin_library(lens_logits
  SOURCES kernels.cpp pairing.cpp position.cpp summary.cpp tally.cpp
  LIBRARIES alignment fmt::fmt PkgConfig::hwy)
lens_bundled_plugin(logits FOR_COMMANDS
  SOURCES analyzer.cpp findings.cpp logits.cpp metrics.cpp records.cpp terminal.cpp
  LIBRARIES lens_logits)
lens_embed_rules(logits)
