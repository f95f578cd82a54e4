#include "encoding.hpp"

#include <rapidjson/encodedstream.h>

#include <iterator>

namespace encoding {

std::string to_utf8(std::string_view bytes) {
  // The stream reads one unit ahead, so it needs one more to show where the text ends.
  const std::string padded = std::string(bytes).append(sizeof(char32_t), ' ');
  rapidjson::MemoryStream memory(padded.data(), padded.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(memory);
  if (in.GetType() == rapidjson::kUTF8) return std::string(bytes.substr(in.Tell() - 1));
  std::string text;
  for (unsigned code = 0; in.Tell() <= bytes.size();) {
    const bool is_valid = rapidjson::AutoUTF<unsigned>::Decode(in, &code);
    Utf8::encode(is_valid ? code : BOOST_NOWIDE_REPLACEMENT_CHARACTER, std::back_inserter(text));
  }
  return text;
}

}  // namespace encoding
