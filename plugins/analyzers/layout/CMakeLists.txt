lens_bundled_plugin(layout LIBRARIES alignment json_walk fmt::fmt)
