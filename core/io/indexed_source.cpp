#include "io/indexed_source.hpp"

#include <list>

#include "io/file_source.hpp"
#include "io/spool.hpp"
#include "plugins/blame.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

constexpr std::size_t block_bytes = 128 << 10;
constexpr std::size_t max_blocks = 16;
// For all the streams of one file together. A copy of zlib's state takes 40 KiB.
constexpr double points_per_file = 256;
constexpr std::uint64_t first_point_spacing = 4 * block_bytes;
// Readers that take turns each go on from where they were.
constexpr std::size_t max_parked = 8;
constexpr std::size_t max_awake_streams = 6;
constexpr std::uint64_t passes_before_spool = 8;
constexpr std::uint64_t bytes_before_spool = 1 << 30;

// The streams that have buffers, the oldest first.
std::mutex awake_mutex;
std::list<IndexedSource*> awake_streams;

}  // namespace

// A decoder at the start of a block.
struct IndexedSource::Position {
  std::unique_ptr<void, void (*)(void*)> state{nullptr, nullptr};
  std::uint64_t decoded = 0;
  std::uint64_t consumed = 0;
  bool is_complete = false;
};

// Page-aligned buffers would fragment the heap, since thousands of members each make and free their own.
struct IndexedSource::Block {
  std::uint64_t offset = unknown;
  std::size_t size = 0;
  std::vector<std::byte> bytes = std::vector<std::byte>(block_bytes);
};

struct IndexedSource::Buffers {
  Position cursor;  // without a state once the stream has ended or failed
  std::list<Position> parked;
  std::list<Block> blocks;  // the last used first
  std::vector<std::byte> input = std::vector<std::byte>(block_bytes);
  std::uint64_t input_offset = 0;
  std::size_t input_size = 0;
  std::uint64_t repeated_bytes = 0;
  std::optional<Spool> spool;
  std::uint64_t spooled_bytes = 0;
  // Where the stream has ended or failed.
  std::uint64_t end = unknown;
  std::optional<Error> failure;
};

IndexedSource::IndexedSource(Source& compressed, const lens_codec& codec, std::uint64_t decoded_bytes)
    : Source(compressed.name(), decoded_bytes, compressed.flags() | LENS_SOURCE_SEQUENTIAL),
      compressed_(compressed),
      codec_(codec),
      file_(compressed.in_file(0, 0).file),
      point_spacing_(first_point_spacing) {
  if (file_ == nullptr) return;
  const double share = static_cast<double>(compressed.size()) / static_cast<double>(file_->size() + 1);
  max_points_ = static_cast<std::size_t>(points_per_file * std::min(share, 1.0));
}

IndexedSource::~IndexedSource() {
  const std::lock_guard lock(awake_mutex);
  awake_streams.remove(this);
}

std::size_t IndexedSource::read_within(std::uint64_t offset, std::byte* out, std::size_t length) {
  const std::lock_guard lock(mutex_);
  if (!buffers_) wake();
  const Buffers& held = *buffers_;
  std::size_t done = 0;
  while (done < length && offset + done < held.end) {
    const std::uint64_t at = offset + done;
    std::size_t count = 0;
    if (at < held.spooled_bytes) {
      count = std::min<std::uint64_t>(length - done, held.spooled_bytes - at);
      held.spool->read(at, out + done, count);
    } else if (const Block& block = block_at(at - at % block_bytes); at < block.offset + block.size) {
      count = std::min<std::uint64_t>(length - done, block.offset + block.size - at);
      std::memcpy(out + done, block.bytes.data() + (at - block.offset), count);
    }
    done += count;
  }
  if (held.failure && (done < length || offset + done == size())) throw *held.failure;
  return done;
}

void IndexedSource::wake() {
  buffers_ = std::make_unique<Buffers>();
  const std::lock_guard lock(awake_mutex);
  for (auto other = awake_streams.begin(); other != awake_streams.end() && awake_streams.size() >= max_awake_streams;) {
    IndexedSource& stream = **other;
    // The stream around this one is needed next. One inside it, whose lock this thread has, counts as held.
    const bool is_idle = &stream != compressed_.stream() && stream.holders_ == 0 && stream.mutex_.try_lock();
    other = is_idle ? awake_streams.erase(other) : std::next(other);
    if (!is_idle) continue;
    stream.buffers_.reset();
    stream.mutex_.unlock();
  }
  awake_streams.push_back(this);
}

// Gives an earlier block if the stream ends before `offset`.
const IndexedSource::Block& IndexedSource::block_at(std::uint64_t offset) {
  std::list<Block>& blocks = buffers_->blocks;
  if (const auto cached = std::ranges::find(blocks, offset, &Block::offset); cached != blocks.end()) {
    blocks.splice(blocks.begin(), blocks, cached);
    return blocks.front();
  }
  if (blocks.size() < max_blocks) blocks.emplace_back();
  blocks.splice(blocks.begin(), blocks, std::prev(blocks.end()));
  Block& block = blocks.front();
  move_before(offset);
  ++holders_;
  try {
    do decode_next(block);
    while (block.offset < offset && buffers_->cursor.state);
  } catch (...) {
    --holders_;
    buffers_->cursor = {};
    throw;
  }
  --holders_;
  return block;
}

// Takes the nearest decoder that has not passed `offset`.
void IndexedSource::move_before(std::uint64_t offset) {
  Buffers& held = *buffers_;
  if (!held.spool && held.repeated_bytes > bytes_before_spool + passes_before_spool * reached_) held.spool.emplace(0);
  if (held.spool) offset = held.spooled_bytes;
  if (held.cursor.state && held.cursor.decoded == offset) return;
  if (held.cursor.state) held.parked.push_front(std::move(held.cursor));
  if (held.parked.size() > max_parked) held.parked.pop_back();

  const auto after = std::ranges::upper_bound(points_, offset, {}, &Position::decoded);
  const std::uint64_t point = after == points_.begin() ? 0 : std::prev(after)->decoded;
  const auto distance = [&](const Position& position) {
    return position.decoded <= offset ? offset - position.decoded : unknown;
  };
  const auto parked = std::ranges::min_element(held.parked, {}, distance);
  if (parked != held.parked.end() && distance(*parked) <= offset - point) {
    held.cursor = std::move(*parked);
    held.parked.erase(parked);
  } else if (after != points_.begin()) {
    held.cursor = copy_of(*std::prev(after));
  } else {
    void* state = nullptr;
    call_with_blame(codec_.create, &state);
    held.cursor = {{state, codec_.destroy}};
  }
}

void IndexedSource::decode_next(Block& block) {
  Buffers& held = *buffers_;
  Position& cursor = held.cursor;
  block.offset = unknown;
  block.size = 0;
  std::byte* bytes = block.bytes.data();
  const std::size_t wanted = std::min<std::uint64_t>(block_bytes, size() - cursor.decoded);
  try {
    while (block.size < wanted && cursor.state) block.size += step(bytes + block.size, wanted - block.size);
    // More bytes than were declared would mean that its metadata is another's.
    for (std::byte extra{}; cursor.decoded + block.size == size() && cursor.state;) {
      if (step(&extra, 1) > 0) throw damaged("the compressed data is longer than its header declares");
    }
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    held.failure = error;
    cursor.state.reset();
  }
  if (held.spool && cursor.decoded == held.spooled_bytes) {
    held.spool->append(bytes, block.size);
    held.spooled_bytes += block.size;
  }
  const std::uint64_t offset = std::exchange(cursor.decoded, cursor.decoded + block.size);
  if (!cursor.state) held.end = cursor.decoded;
  note_progress();
  block.offset = offset;
}

// Drops the decoder at the end of the stream.
std::size_t IndexedSource::step(std::byte* out, std::size_t length) {
  throw_if_cancelled();
  Buffers& held = *buffers_;
  Position& cursor = held.cursor;
  if (cursor.consumed < held.input_offset || cursor.consumed >= held.input_offset + held.input_size) {
    held.input_offset = cursor.consumed;
    held.input_size = 0;
    held.input_size = compressed_.read_some(cursor.consumed, held.input.data(), block_bytes);
  }
  const std::size_t used = cursor.consumed - held.input_offset;
  lens_codec_step step{sizeof step, held.input.data() + used, held.input_size - used, out, length, 0, 0, 0};
  call_with_blame(codec_.step, cursor.state.get(), &step);
  if (step.consumed_bytes == 0 && step.produced_bytes == 0) {
    if (step.complete == 0 && !cursor.is_complete) throw damaged("the compressed data ends early");
    cursor.state.reset();
  }
  cursor.is_complete = step.complete != 0;
  cursor.consumed += step.consumed_bytes;
  return step.produced_bytes;
}

// When there are too many points, every second one goes.
void IndexedSource::note_progress() {
  const Position& cursor = buffers_->cursor;
  if (cursor.decoded <= reached_) {
    buffers_->repeated_bytes += block_bytes;
    return;
  }
  if (file_ != nullptr) file_->count_expanded(cursor.decoded - reached_);
  reached_ = cursor.decoded;
  if (!cursor.state || max_points_ == 0 || cursor.decoded % point_spacing_ != 0) return;
  points_.push_back(copy_of(cursor));
  if (points_.size() <= max_points_) return;
  point_spacing_ *= 2;
  std::erase_if(points_, [&](const Position& point) { return point.decoded % point_spacing_ != 0; });
}

IndexedSource::Position IndexedSource::copy_of(const Position& position) const {
  void* state = nullptr;
  call_with_blame(codec_.copy, position.state.get(), &state);
  return {{state, codec_.destroy}, position.decoded, position.consumed, position.is_complete};
}

}  // namespace lens::core
