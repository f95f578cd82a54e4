// The compressors that joblib can wrap a whole file in.
#pragma once

#include <memory>
#include <string_view>

#include <lens/sdk/source.hpp>

namespace joblib {

// The stream was decoded, but not to what it says was compressed.
class WrongChecksum : public lens::Error {
 public:
  explicit WrongChecksum(const std::string& message) : lens::Error(LENS_DAMAGED, message) {}
};

// Like Python's readers, it goes on through streams in a row, and ignores anything else after the end of one.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  // See `lens_codec`. The counts are set even if it throws.
  void step(lens_codec_step& step);

 protected:
  // Prepares for a stream, and returns false if none can begin with this byte.
  virtual bool restart(unsigned char first_byte) = 0;
  // Returns whether the stream has ended.
  virtual bool decode(lens_codec_step& step) = 0;

 private:
  enum class Place : std::uint8_t { between_streams, in_stream, past_the_end };
  Place place_ = Place::between_streams;
};

struct Compression {
  std::string_view name;
  bool (*begins)(std::string_view head);
  bool (*has_checksum)(std::string_view head);
  std::unique_ptr<Decoder> (*make_decoder)();
  const lens_codec* (*codec)();
};

// Null if the file is not compressed.
const Compression* find_compression(std::string_view head);

}  // namespace joblib
