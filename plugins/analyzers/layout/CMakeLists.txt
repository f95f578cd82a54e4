lens_bundled_plugin(layout LIBRARIES alignment fmt::fmt)
