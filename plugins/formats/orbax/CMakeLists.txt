lens_plugin_library(orbax_reader
  SOURCES absences.cpp arrays.cpp chunks.cpp documents.cpp dtypes.cpp faults.cpp item.cpp json.cpp layouts.cpp
          msgpack.cpp ocdbt.cpp other_items.cpp records.cpp step.cpp store.cpp streams.cpp tree.cpp zarr.cpp
  LIBRARIES codecs file_names json_walk torch fmt::fmt PkgConfig::isal)
lens_bundled_plugin(orbax FORMAT SOURCES orbax.cpp LIBRARIES orbax_reader)
