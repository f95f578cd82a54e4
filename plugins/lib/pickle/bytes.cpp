#include "lib/pickle/bytes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "lib/codecs/codecs.hpp"
#include "lib/encoding/encoding.hpp"

namespace pickle {
namespace {

bool is_constructor(const Node& callable) {
  return (callable.module() == "builtins" || callable.module() == "__builtin__") &&
         (callable.name() == "bytes" || callable.name() == "bytearray");
}

}  // namespace

std::string from_latin1(std::string_view text) {
  std::string bytes(text.size(), '\0');
  lens_codec_step step{sizeof(lens_codec_step), text.data(), text.size(), bytes.data(), bytes.size(), 0, 0, 0};
  const lens_codec* codec = codecs::latin1();
  void* state = nullptr;
  lens::call(codec->create, &state);
  const std::unique_ptr<void, void (*)(void*)> owner(state, codec->destroy);
  lens::call(codec->step, state, &step);
  bytes.resize(step.produced_bytes);
  return bytes;
}

std::optional<Bytes> Bytes::of(const Node& node) {
  const bool is_wrapped = is_constructor(node.callable());
  if (is_wrapped && node.arguments().items().empty()) return Bytes(Node::none());
  const Node& inner = is_wrapped ? node.arguments()[0] : node;
  const bool is_encoded =
      inner.callable().path() == "_codecs.encode" && inner.arguments()[1].text().starts_with("latin");
  const Node& string = is_encoded ? inner.arguments()[0] : inner;
  if (string.is(Kind::bytes) || (string.is(Kind::text) && (is_wrapped || is_encoded))) return Bytes(string);
  return std::nullopt;
}

std::optional<std::string> Bytes::loaded() const {
  if (string_->text().size() != stored_bytes()) return std::nullopt;
  return is_text() ? from_latin1(string_->text()) : std::string(string_->text());
}

void Bytes::check_size(std::uint64_t size_bytes) const {
  const bool is_addressed = offset_bytes() != lens::unknown;
  const auto bytes = is_addressed ? std::nullopt : loaded();
  const std::uint64_t stored = bytes ? bytes->size() : stored_bytes();
  // As text, a byte takes one or two.
  if (bytes || is_addressed ? stored != size_bytes : stored < size_bytes || stored / 2 > size_bytes) {
    throw lens::damaged(fmt::format("its data does not have the {} bytes that its shape needs", size_bytes));
  }
}

std::uint64_t Bytes::count(const lens::Source& pickle) const {
  if (!is_text()) return stored_bytes();
  if (const auto bytes = loaded()) return bytes->size();
  constexpr std::uint64_t step_bytes = 1 << 20;
  std::uint64_t count = 0;
  for (std::uint64_t at = 0; at < stored_bytes(); at += step_bytes) {
    const std::string text = pickle.read(string_->offset_bytes() + at, std::min(step_bytes, stored_bytes() - at));
    count += static_cast<std::uint64_t>(std::ranges::count_if(text, encoding::Utf8::is_lead));
  }
  return count;
}

lens::Source Bytes::open(const lens::Source& pickle, std::uint64_t expected_bytes) const {
  if (const auto bytes = loaded()) return pickle.from_memory(*bytes);
  const lens::Source stored = pickle.slice(string_->offset_bytes(), stored_bytes());
  return is_text() ? stored.decode(codecs::latin1(), expected_bytes) : stored;
}

}  // namespace pickle
