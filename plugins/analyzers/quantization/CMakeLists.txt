lens_bundled_plugin(quantization-check LIBRARIES quantization PkgConfig::re2)
