lens_bundled_plugin(model-folder
  SOURCES choice.cpp companions.cpp documents.cpp folder.cpp guesses.cpp inventory.cpp model_folder.cpp odd_names.cpp
          rivals.cpp shards.cpp subfolders.cpp tokenizer_files.cpp weights.cpp
  LIBRARIES file_names fmt::fmt json_walk)
