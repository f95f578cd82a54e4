lens_plugin_library(lens_stats
  SOURCES avx512_counter.cpp histogram.cpp kernels.cpp pattern_counter.cpp scanner.cpp tail.cpp
    tally.cpp
  LIBRARIES PkgConfig::hwy)
lens_bundled_plugin(stats
  SOURCES binning.cpp initial_zeros.cpp network.cpp peer_ratios.cpp peers.cpp stats.cpp summaries.cpp trend.cpp
    untrained.cpp vanished.cpp zero_starts.cpp
  LIBRARIES json_walk lens_stats)
