lens_bundled_plugin(runs LIBRARIES lens_bit_patterns fmt::fmt)
