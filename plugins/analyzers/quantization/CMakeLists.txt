lens_bundled_plugin(quantization-check LIBRARIES file_names quantization PkgConfig::re2)
