lens_plugin_library(orbax_reader
  SOURCES arrays.cpp chunks.cpp dtypes.cpp faults.cpp folder.cpp item.cpp json.cpp layouts.cpp ocdbt.cpp records.cpp store.cpp
          streams.cpp tree.cpp zarr.cpp
  LIBRARIES codecs json_walk fmt::fmt PkgConfig::isal)
lens_bundled_plugin(orbax FORMAT SOURCES orbax.cpp LIBRARIES orbax_reader)
