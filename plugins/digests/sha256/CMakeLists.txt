find_package(OpenSSL REQUIRED)
lens_bundled_plugin(sha256 ON_DEMAND SOURCES sha256.cpp LIBRARIES OpenSSL::Crypto)
