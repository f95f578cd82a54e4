#include "answers.hpp"

#include <new>

namespace lens::remote::s3 {

pugi::xml_document parse_xml(std::string_view text) {
  // Four times a page of the longest keys. A tree can take 25 times the memory of its text.
  constexpr std::size_t max_xml_bytes = 16 << 20;
  pugi::xml_document document;
  if (text.size() > max_xml_bytes) return document;
  const pugi::xml_parse_result result =
      document.load_buffer(text.data(), text.size(), pugi::parse_default | pugi::parse_ws_pcdata | pugi::parse_doctype);
  if (result.status == pugi::status_out_of_memory) throw std::bad_alloc();
  if (!result || document.first_child() != document.last_child()) document.reset();
  return document;
}

std::string_view local_name(pugi::xml_node element) {
  const std::string_view name = element.name();
  return name.substr(name.find(':') + 1);
}

std::string xml_text(pugi::xml_node within, std::string_view name) {
  std::string text;
  // Comments and CDATA divide a text into pieces.
  for (const pugi::xml_node piece : within.find_node([&](pugi::xml_node node) { return local_name(node) == name; })) {
    text += piece.value();
  }
  return text;
}

}  // namespace lens::remote::s3
