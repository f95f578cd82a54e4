lens_bundled_plugin(model-folder
  SOURCES choice.cpp documents.cpp folder.cpp layouts.cpp model_folder.cpp shards.cpp
  LIBRARIES file_names fmt::fmt json_walk)
