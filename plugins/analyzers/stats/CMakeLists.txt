lens_plugin_library(lens_stats
  SOURCES distribution.cpp kernels.cpp pattern_counter.cpp rounded_counter.cpp scanner.cpp sieve.cpp tail.cpp tally.cpp
  LIBRARIES PkgConfig::hwy)
lens_bundled_plugin(stats SOURCES binning.cpp network.cpp new_head.cpp stats.cpp summaries.cpp LIBRARIES lens_stats)
