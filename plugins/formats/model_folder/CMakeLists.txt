lens_bundled_plugin(model-folder
  SOURCES alternatives.cpp choice.cpp companions.cpp documents.cpp folder.cpp guesses.cpp inventory.cpp model_folder.cpp
          shards.cpp subfolders.cpp weights.cpp
  LIBRARIES file_names fmt::fmt json_walk)
