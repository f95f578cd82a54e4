lens_bundled_plugin(flax FORMAT LIBRARIES encoding jax_types msgpack_reader fmt::fmt)
