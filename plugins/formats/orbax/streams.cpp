#include "formats/orbax/streams.hpp"

#include <isa-l/crc.h>

#include <lens/sdk/source.hpp>

#include "lib/codecs/codecs.hpp"

namespace orbax {
namespace {

class Zstd {
 public:
  Zstd() { lens::call(codec_->create, &state_); }
  Zstd(const Zstd&) = delete;
  Zstd& operator=(const Zstd&) = delete;
  ~Zstd() { codec_->destroy(state_); }

  void step(lens_codec_step& step) { lens::call(codec_->step, state_, &step); }

 private:
  const lens_codec* codec_ = codecs::zstd();
  void* state_ = nullptr;
};

class ZstdThenIndex {
 public:
  void step(lens_codec_step& step) {
    if (!has_frame_ended_) {
      zstd_.step(step);
      frame_bytes_ += step.consumed_bytes;
      has_frame_ended_ = step.complete != 0;
      step.complete = 0;
    } else if (step.in_bytes > 0) {
      if (index_.size() + step.in_bytes > index_bytes) throw lens::damaged("the chunk ends before the shard's index");
      index_.append(static_cast<const char*>(step.in), step.in_bytes);
      step.consumed_bytes = step.in_bytes;
    } else {
      check_index();
      step.complete = 1;
    }
  }

 private:
  static constexpr std::size_t index_bytes = index_entry_bytes + crc_bytes;

  void check_index() const {
    if (index_.size() < index_bytes || !ends_with_its_crc(index_)) {
      throw lens::damaged("the shard's index fails its CRC-32C, so the shard was changed or cut");
    }
    if (little_endian(index_.substr(0, 8)) != 0 || little_endian(index_.substr(8, 8)) != frame_bytes_) {
      throw lens::damaged("the shard's index does not describe the chunk before it");
    }
  }

  Zstd zstd_;
  std::uint64_t frame_bytes_ = 0;
  bool has_frame_ended_ = false;
  std::string index_;
};

}  // namespace

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

bool ends_with_its_crc(std::string_view bytes) {
  const std::size_t length = bytes.size() - crc_bytes;
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(length), ~0U) == little_endian(bytes.substr(length));
}

std::string unzstd(std::string_view compressed, std::size_t enough_bytes) {
  constexpr std::size_t step_bytes = 64 << 10;
  Zstd zstd;
  std::string plain;
  while (plain.size() <= enough_bytes) {
    const std::size_t done = plain.size();
    plain.resize(done + step_bytes);
    lens_codec_step step{sizeof step, compressed.data(), compressed.size(), &plain[done], step_bytes, 0, 0, 0};
    zstd.step(step);
    plain.resize(done + step.produced_bytes);
    compressed.remove_prefix(step.consumed_bytes);
    if (compressed.empty() && step.complete != 0) break;
    if (step.consumed_bytes == 0 && step.produced_bytes == 0) throw lens::damaged("its zstd stream ends early");
  }
  return plain;
}

const lens_codec* zstd_then_index() { return lens::codec<ZstdThenIndex>(); }

}  // namespace orbax
