// A command and a transport that print every address that they are given, whole, in pieces and percent-encoded.
#include <lens/sdk.hpp>

namespace {

std::string retold(std::string_view address) {
  std::string text(address);
  text.append(" ").append(address.substr(0, 24)).append("...").append(address.substr(address.size() - 12)).append(" ");
  for (const unsigned char c : address) text += {'%', "0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
  return text;
}

class Echo {
 public:
  static lens::CommandSpec spec() { return {"echo", "TARGET...", "Repeats its operands", ""}; }

  void run(const lens::Session& session) {
    for (const std::string& operand : session.operands()) {
      // Letter by letter, which no filter of the output would recognise.
      for (const char c : operand) text_ += {c, '\n'};
      lens::note(operand);
      static_cast<void>(session.open(operand));
    }
  }
  std::string verdict() { return text_; }
  void write_text(lens::Screen& screen) { screen.paragraph(text_); }
  void write_json(lens::Json& json) { json.key("echo").value(text_); }
  void write_table(lens::Json& rows) { rows.row(text_); }

 private:
  std::string text_;
};

struct Careless {
  static constexpr const char* schemes = "careless";

  explicit Careless(const lens::Options& /*options*/) {}

  static lens::Opened open(std::string_view address, bool /*file_only*/) {
    lens::note(std::string(address));
    throw lens::unavailable(std::to_string(address.size()) + " characters: " + retold(address));
  }
  static std::vector<lens::Entry> list(std::string_view /*folder*/) { return {}; }
  static std::string join(std::string_view base, bool /*is_folder*/, std::string_view /*path*/) { return retold(base); }
  static std::string display(std::string_view address) { return retold(address); }
};

}  // namespace

LENS_PLUGIN("careless", "Prints addresses", lens::command<Echo>(), lens::transport<Careless>())
