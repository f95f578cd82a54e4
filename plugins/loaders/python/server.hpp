// Gives Python a checkpoint's tensors, through shared memory. A detector and `ckpt_lens.open` ask in the same way.
#pragma once

#include <map>
#include <memory>

#include <lens/sdk/tensors.hpp>

#include "channel.hpp"
#include "lib/json_walk/json.hpp"

namespace lens::python {

// The message from which Python makes an `OpenCheckpoint`.
std::string description_of(const WholeTensors& checkpoint, const std::vector<std::string>& losses = {});

// Only Python knows when an array is no longer used, so it says which buffer to fill and which to drop.
class TensorServer {
 public:
  // Answers {"read": tensor, "dtype": "F32", "held": bytes, "buffer": number, "drop": [numbers], "id": number}. A
  // buffer that is new goes along with the answer.
  void answer(const json_walk::Json& request, const WholeTensors& checkpoint, Channel& channel);

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* pages) const;
  };

  void* provide(std::size_t bytes);

  std::map<std::int64_t, std::unique_ptr<void, Unmap>> buffers_;
  std::int64_t wanted_ = 0;
  Descriptor fresh_;
};

}  // namespace lens::python
