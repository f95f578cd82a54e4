lens_plugin_library(dcp_reader
  SOURCES data_files.cpp ends.cpp hugging_face.cpp megatron.cpp merge.cpp metadata.cpp objects.cpp
          progress.cpp saves.cpp tensors.cpp
  LIBRARIES file_names json_walk safetensors_header torch)
lens_bundled_plugin(dcp SOURCES dcp.cpp LIBRARIES dcp_reader)
