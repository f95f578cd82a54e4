#include <doctest/doctest.h>

#include <array>

#include "lib/file_names/file_names.hpp"
#include "lib/safetensors/header.hpp"

TEST_CASE("shard names") {
  const auto shard = file_names::as_shard("my-model.fp16-00002-of-000163.safetensors").value();
  CHECK((shard.number == 2 && shard.count == 163));
  CHECK(shard.sibling(11) == "my-model.fp16-00011-of-000163.safetensors");
  CHECK(shard.unsharded() == "my-model.fp16.safetensors");
  for (const char* name : {"best-of-3.pt", "-of-", "a-1-of-2", "a--of-2.bin", "a-1-of-99999999999.bin"}) {
    CHECK_FALSE(file_names::as_shard(name));
  }
}

TEST_CASE("names that promise a checkpoint") {
  const lens_file_type weights{sizeof weights, LENS_TYPE_WEIGHTS, "*.pt *.pth *.bin *.safetensors", {}, 0, ""};
  const std::array declared{&weights};
  const lens::FileTypes types(declared);
  for (const char* name : {"a.pth.tar", "a.pt.1", "a.bin?download=true", "a.safetensors.index.fp16.json"}) {
    CHECK(file_names::promises_checkpoint(name, types));
  }
  for (const char* name : {"config.json", "README", "a.tar", "a.pth.sha256", "search.index.json", "pt", ""}) {
    CHECK_FALSE(file_names::promises_checkpoint(name, types));
  }
}

TEST_CASE("secrets are told from ordinary metadata") {
  for (const char* text : {"hub_token", "WANDB_API_KEY", "--password x", "hf_aaaaabbbbbcccccdddddeeeee",
                           "https://me:pw@host/x", "s3://bucket/x?sig=1"}) {
    CHECK(safetensors::may_hold_secret(text));
  }
  for (const char* text : {"format", "author", "tokenizer", "model.embed_tokens.weight", "https://example.org/x"}) {
    CHECK_FALSE(safetensors::may_hold_secret(text));
  }
}
