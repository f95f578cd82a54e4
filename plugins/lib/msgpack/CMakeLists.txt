lens_plugin_library(msgpack_reader LIBRARIES pickle fmt::fmt)
