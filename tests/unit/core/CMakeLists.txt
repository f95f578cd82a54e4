lens_unit_test(core
  SOURCES block_test.cpp checksum_test.cpp config_test.cpp memory.cpp model_test.cpp page_cache_test.cpp prefetch_test.cpp reading_test.cpp
    scheduler_test.cpp secrets_test.cpp stream_test.cpp text_test.cpp
  LIBRARIES lens_core codecs ZLIB::ZLIB)
