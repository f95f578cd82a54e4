#include "support/secrets.hpp"

#include "support.hpp"
#include "support/address.hpp"

namespace lens::core {
namespace {

// As `masked`, but the same whatever was masked before.
std::string without_secrets(std::string text) {
  const AddressParts parts = parts_of_address(text);
  const std::size_t login = parts.login.empty() ? 0 : parts.login.data() - text.data();
  if (!parts.query.empty()) text.replace(text.size() - parts.query.size(), parts.query.size(), "<query>");
  return parts.login.empty() ? text : text.replace(login, parts.login.size(), "<login>");
}

TEST_CASE("the secrets of an address are found however it is typed") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"https://me:pw@h/m?k=v#f", "https://<login>@h/m<query>"},
      {"https://me@corp.com:123/abc@h.com/m", "https://<login>@h.com/m"},
      {"https://me:p@ss.word/abc@h.com/m", "https://<login>@h.com/m"},
      {"https://me:pw@h/run@best/m", "https://<login>@h/run@best/m"},
      {"https://me:pw@h/m?to=a@b.com/&k=v", "https://<login>@h/m<query>"},
      {"https://token@h/m", "https://<login>@h/m"},
      {"http://me:123/abc@h/m", "http://<login>@h/m"},
      {"http://john.doe:123/abc@h.com/m", "http://<login>@h.com/m"},
      {"http://me:a@b/c@[::1]:80/m", "http://<login>@[::1]:80/m"},
      {"http://me:1?a=b@h/m", "http://<login>@h/m"},
      {"http://me:a#b@h/m", "http://<login>@h/m"},
      {"http://me:cut", "http://<login>"},
      {" 'http:/me:pw@h/m'", " 'http:/<login>@h/m'"},
      {"htp//me:pw@h/m?k=v", "htp//<login>@h/m<query>"},
      {R"(HTTPS;\\me:pw@h\m)", R"(HTTPS;\\<login>@h\m)"},
      {"me:pw@h/m", "<login>@h/m"},
      {"runs/me:pw@h.com/m", "runs/<login>@h.com/m"},
      {"token@h.com/m", "<login>@h.com/m"},
      {"h.com/m?k=v", "h.com/m<query>"},
      {"runs/m.pt?Signature=v", "runs/m.pt<query>"},
      {"s3://b/khttp://me:pw@h/m", "s3://<login>@h/m"},
      {"me:pw@h/mme:pw@h/m", "<login>@h/m"},
      {"s3://KEY:/a+b//c@b/k", "s3://<login>@b/k"},
      {"s3://b/k?versionId=1&X-Amz-Signature=v", "s3://b/k<query>"},
      {"gs://b/k%3FX-Goog-Signature%3Dv", "gs://b/k<query>"},
      {"hf://o/n/k?a=b&access_token=v", "hf://o/n/k<query>"},
      {"plugin://h/m?k=v", "plugin://h/m<query>"},
      {"hf://word@o/n", "hf://<login>@o/n"},
      {"hf://hf_word@main/n", "hf://<login>@main/n"}};
  for (const auto& [typed, shown] : cases) CHECK(without_secrets(typed) == shown);
}

TEST_CASE("what only looks like a secret stays") {
  for (const std::string text : {"hf://o/n@rev/file",
                                 "hf://gpt2@main/x",
                                 "hf://gpt2@dev",
                                 "hf://o/n@refs/pr/1",
                                 "hf://datasets/o/n@v1.2/a:b",
                                 "s3://b/run@2/epoch=1-step=2.ckpt",
                                 "s3://b/what?.pt",
                                 "s3://b/lr=1&tokens=5B&key=a/m",
                                 "gs://b/r#sigma=0.1/m",
                                 "hf://o/n/sweep?design=a/m",
                                 "http://h.com/lr=1&tokens=5B/m",
                                 "plugin://h/what?.pt",
                                 "file:///a?token=1",
                                 "s3://b/12:30@node/m",
                                 "s3://b/k?versionId=X",
                                 "gs://b/k#123",
                                 "gs://b/k?generation=123",
                                 "http://127.0.0.1:80/me@corp.com/m",
                                 "http://h.com:80/run@best/m",
                                 "http://minio:9000/run@2/m",
                                 "http://[::1]:80",
                                 "file:///a:b@c/what?.pt",
                                 "run@2/m.pt",
                                 "runs/12:30@node/m",
                                 "hf.co/o/n@main",
                                 "lens:recommended",
                                 "**.layers.?.weight",
                                 "",
                                 "?",
                                 "@"}) {
    CHECK(masked(text) == text);
  }
}

TEST_CASE("a mark is undone for its own host alone, and different secrets get different marks") {
  CHECK(masked("https://me:one@marks.test/run?k=1") == "https://***@marks.test/run?***");
  CHECK(masked("https://me:one@marks.test/run?k=2") == "https://***@marks.test/run?**2**");
  CHECK(revealed("https://***@MARKS.test:443/run/a?**2**") == "https://me:one@MARKS.test:443/run/a?k=2");
  CHECK(revealed("s3://other/***@marks.test/x?***") == "s3://other/***@marks.test/x?***");
  CHECK_THROWS_AS(revealed_address(masked("https://me:1/a@marks.test/run")), Error);
}

TEST_CASE("an address that the shell has split keeps its number of words") {
  using Words = std::vector<std::string>;
  CHECK(masked_words({"diff", "http://me:1", "2", "3@split.test/m", "-v"}) ==
        Words{"diff", "http://***", "***", "***", "-v"});
  CHECK(masked_words({"--x=http://split.test/m?k=a", "b", "other.pt"}) ==
        Words{"--x=http://split.test/m?***", "***", "other.pt"});
  const Words healthy{"analyze", "--config", "lens:weightlens", "hf.co/o/n@main", "s3://b/k", "absent"};
  CHECK(masked_words(healthy) == healthy);
}

TEST_CASE("a message loses every telling piece of a secret, and no word of its own") {
  masked("https://me:model@scrub.test/weights?name=tensors.bin&sig=Zq/Xw+Vy1234567890");
  CHECK(scrubbed("at https://me:model@scrub.test/weights") == "at https://***@scrub.test/weights");
  CHECK(scrubbed("'zq%2Fxw%252Bvy12...' or '34567890'") == "'***...' or '***'");
  CHECK(scrubbed("the model in tensors.bin is 12345 bytes") == "the model in tensors.bin is 12345 bytes");
}

}  // namespace
}  // namespace lens::core
