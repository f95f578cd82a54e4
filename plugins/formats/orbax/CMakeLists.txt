lens_bundled_plugin(orbax FORMAT LIBRARIES codecs file_names jax_types json_walk msgpack_reader torch fmt::fmt PkgConfig::isal)
