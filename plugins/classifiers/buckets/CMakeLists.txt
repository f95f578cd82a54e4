lens_plugin_library(lens_buckets
  SOURCES bucket.cpp classifier.cpp component.cpp extras.cpp keras.cpp name.cpp optimizer.cpp role.cpp subject.cpp
          tags.cpp vocabulary.cpp)
lens_bundled_plugin(buckets SOURCES plugin.cpp LIBRARIES lens_buckets)
