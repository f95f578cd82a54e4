lens_bundled_plugin(training LIBRARIES json_walk trainers fmt::fmt)
