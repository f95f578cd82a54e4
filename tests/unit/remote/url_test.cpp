#include "transports/remote/http/url.hpp"

#include <doctest/doctest.h>

#include <lens/sdk/error.hpp>
#include <random>

#include "transports/remote/http/backoff.hpp"

using namespace lens::remote;

TEST_CASE("an address is sent as written, and shown without secrets") {
  const Url url = Url::parse("HTTPS://me:p@ss@Host.test:443/a b/%2F/../c?sig=a%2Bb+c#part");
  CHECK(url.basic_authorization() == "Basic bWU6cEBzcw==");
  CHECK(url.text() == "https://host.test/a%20b/%2F/../c?sig=a%2Bb+c");
  CHECK(url.display() == "https://host.test/a%20b/%2F/../c");
  CHECK(Url::parse("http://[::1]:8080?x").text() == "http://[::1]:8080/?x");
  CHECK(Url::parse("http://[::1]:8080").host() == "[::1]");
}

TEST_CASE("invalid addresses are refused") {
  for (const char* text : {"", "host.test/a", "ftp://host.test", "http:///a", "http:/host.test",
                           "http://me:pa/ss@host.test", "http://a b/"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(Url::parse(text), lens::Error);
  }
  CHECK_THROWS_AS(Url::parse_endpoint("http://me:123/ss@host.test/a"), lens::Error);
  CHECK(Url::parse_endpoint("http://me:p@ss@host.test/a").text() == "http://host.test/a");
}

TEST_CASE("an @ after the host is not taken for the end of a password") {
  for (const char* text : {"http://minio:9000/run@2/m", "http://10.0.0.1:81/m@v1.2/m", "https://a.test/m@v1.2/m"}) {
    CHECK(Url::parse(text).text() == text);
  }
}

TEST_CASE("redirects are resolved") {
  const Url base = Url::parse("https://a.test/b/c/d?q");
  CHECK(base.follow("g").text() == "https://a.test/b/c/g");
  CHECK(base.follow("../g?x=http://y").text() == "https://a.test/b/g?x=http://y");
  CHECK(base.follow("../../../g").text() == "https://a.test/g");
  CHECK(base.follow("?y").text() == "https://a.test/b/c/d?y");
  CHECK(base.follow("/g").text() == "https://a.test/g");
  CHECK(base.follow("/a/../g%2f?s=%2b+/../").text() == "https://a.test/g%2f?s=%2b+/../");
  CHECK(base.follow("//e.test:8443/g").origin() == "https://e.test:8443");
  CHECK_THROWS_AS((void)base.follow_securely("http://a.test/b"), lens::Error);
  CHECK_THROWS_AS((void)base.follow("file:///a"), lens::Error);
}

TEST_CASE("any bytes survive escaping") {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& c : bytes) c = static_cast<char>(random());
    CHECK(percent_decoded(Url::parse("http://a.test/" + percent_encoded(bytes)).path) == '/' + bytes);
  }
  CHECK(percent_decoded("%zz%4") == "%zz%4");
}

TEST_CASE("the pause that an answer asks for") {
  const auto seconds = [](long status, const char* name, const char* value) {
    return requested_pause({status, {{name, value}}}).value_or(std::chrono::seconds(-1)).count();
  };
  CHECK(seconds(503, "retry-after", "7") == 7);
  CHECK(seconds(503, "retry-after", "Wed, 21 Oct 2015 07:28:00 GMT") == 0);
  CHECK(seconds(503, "retry-after", "soon") == -1);
  CHECK(seconds(429, "ratelimit", "\"resolvers\";r=0;t=55") == 55);
  CHECK(seconds(429, "ratelimit", "\"api\";r=9;t=55") == -1);
  CHECK(seconds(500, "ratelimit", "\"resolvers\";r=9;t=55") == -1);
}
