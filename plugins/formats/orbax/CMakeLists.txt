lens_bundled_plugin(orbax FORMAT
  SOURCES arrays.cpp chunks.cpp documents.cpp dtypes.cpp faults.cpp item.cpp json.cpp msgpack.cpp ocdbt.cpp orbax.cpp
          other_items.cpp records.cpp step.cpp store.cpp streams.cpp tree.cpp zarr.cpp
  LIBRARIES codecs file_names json_walk torch fmt::fmt PkgConfig::isal)
