// No test here makes a request: addresses are compared as text.
#include <doctest/doctest.h>
#include <unistd.h>

#include <fstream>
#include <lens/sdk/error.hpp>
#include <nlohmann/json.hpp>

#include "transports/remote/s3/answers.hpp"
#include "transports/remote/s3/endpoints.hpp"
#include "transports/remote/s3/notation.hpp"
#include "transports/remote/s3/signature.hpp"

using namespace lens::remote;
using namespace lens::remote::s3;

namespace {

nlohmann::json from_botocore(const char* kind) {
  nlohmann::json cases = nlohmann::json::parse(std::ifstream(LENS_FIXTURES "/s3/vectors.json")).at(kind);
  REQUIRE(cases.size() > 10);
  return cases;
}

Settings settings(Section variables, const std::string& config = "") {
  std::string path = "/tmp/lens-aws-config-XXXXXX";
  close(mkstemp(path.data()));
  std::ofstream(path) << config;
  const std::unique_ptr<const char, int (*)(const char*)> remover(path.c_str(), unlink);
  variables["AWS_CONFIG_FILE"] = path;
  variables["AWS_SHARED_CREDENTIALS_FILE"] = "/dev/null";
  return Settings([variables](const char* name) { return variables.contains(name) ? variables.at(name) : ""; });
}

std::string url_of(const Settings& given, const std::string& bucket = "runs") {
  return S3Endpoint(given).url({bucket, "a b"}, given.region()).text();
}

}  // namespace

TEST_CASE("signatures equal botocore's") {
  for (const nlohmann::json& given : from_botocore("signatures")) {
    const S3Endpoint endpoint(settings({{"AWS_ENDPOINT_URL", given["endpoint"]}}));
    Request request{endpoint.url({"runs", given["key"]}, given["region"]), given["headers"].get<Headers>()};
    request.url.query = canonical_query(given["query"].get<Parameters>());
    sign(request, {"key", "se/cr+et", given["token"]}, given["region"].get<std::string>(), given["time"]);
    CAPTURE(request.url.text());
    CHECK(request.headers["authorization"] == given["authorization"].get<std::string>());
  }
}

TEST_CASE("addresses equal botocore's") {
  for (const nlohmann::json& given : from_botocore("addresses")) {
    CHECK(url_of(settings(given["variables"].get<Section>()), given["bucket"]) == given["url"].get<std::string>());
  }
}

TEST_CASE("commands are split as by Python") {
  for (const nlohmann::json& given : from_botocore("commands")) {
    const auto words = shell_words(given["text"].get<std::string>());
    CHECK((words ? nlohmann::json(*words) : nlohmann::json()).dump() == given["words"].dump());
  }
}

TEST_CASE("the config file gives endpoints, styles and regions") {
  const std::string config =
      "# comment\r\n[default]\r\nRegion: eu-west-1\r\ns3 =\r\n  addressing_style = path\r\n"
      "[profile 'my team']\n  endpoint_url = https://all.example\n  services = own\n  s3 =\n    "
      "addressing_style=virtual\n"
      "[services own]\ns3 =\n  endpoint_url = https://s3.example\n"
      "[profile lost]\nservices = none\n[bare]\nregion = eu-west-2\n";
  const Section team{{"AWS_PROFILE", "my team"}};
  CHECK(url_of(settings({}, config)) == "https://s3.eu-west-1.amazonaws.com/runs/a%20b");
  CHECK(url_of(settings(team, config)) == "https://runs.s3.example/a%20b");
  CHECK(sts_url(settings(team, config)).text() == "https://all.example/");
  CHECK(url_of(settings({{"AWS_PROFILE", "my team"}, {"AWS_ENDPOINT_URL", "http://127.0.0.1:9"}}, config)) ==
        "http://127.0.0.1:9/runs/a%20b");
  CHECK(settings({{"AWS_DEFAULT_REGION", "a"}}, config).region() == "a");
  CHECK(settings({{"AWS_DEFAULT_REGION", "a"}, {"AWS_REGION", "b"}}, config).region() == "b");
  CHECK_THROWS_AS(url_of(settings({{"AWS_PROFILE", "lost"}}, config)), lens::Error);
  CHECK_THROWS_AS(settings({{"AWS_PROFILE", "bare"}}, config), lens::Error);
  CHECK_THROWS_AS(settings({}, "region = outside\n"), lens::Error);
  CHECK_THROWS_AS(url_of(settings({{"AWS_REGION", "other.example/"}})), lens::Error);
}

TEST_CASE("the default addresses of credential services") {
  CHECK(url_of(settings({})) == "https://runs.s3.us-east-1.amazonaws.com/a%20b");
  CHECK(sts_url(settings({{"AWS_REGION", "cn-north-1"}})).text() == "https://sts.cn-north-1.amazonaws.com.cn/");
  CHECK(instance_metadata_url(settings({}))->text() == "http://169.254.169.254/");
  CHECK(instance_metadata_url(settings({{"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6"}}))->host() ==
        "[fd00:ec2::254]");
  CHECK_FALSE(instance_metadata_url(settings({{"AWS_EC2_METADATA_DISABLED", "TRUE"}})));
  CHECK_FALSE(container_url(settings({})));
  CHECK(container_url(settings({{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/x"}}))->text() ==
        "http://169.254.170.2/v2/x");
}

TEST_CASE("a container's token goes only to its agent, or over TLS") {
  const auto full = [](const char* url) {
    return container_url(settings({{"AWS_CONTAINER_CREDENTIALS_FULL_URI", url}}));
  };
  for (const char* url : {"http://127.1.2.3:80/x", "http://localhost/", "http://[::1]:9/", "http://169.254.170.23/v1",
                          "http://[fd00:ec2::23]/", "https://any.example/"}) {
    CHECK(full(url));
  }
  for (const char* url :
       {"http://any.example/", "http://127.0.0.1.example/", "http://localhost@any.example/", "ftp://localhost/"}) {
    CHECK_THROWS_AS(full(url), lens::Error);
  }
  CHECK_THROWS_AS(container_url(settings({{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "@any.example/"}})), lens::Error);
}

TEST_CASE("times") {
  for (const char* text : {"2030-01-02T03:04:05Z", "2030-01-02T03:04:05.123456+00:00", "2030-01-02 03:04:05",
                           "2030-01-02T08:34:05+05:30", "2030-01-01T19:04:05-0800", "2030-01-02T03:04:05UTC"}) {
    CHECK(std::chrono::system_clock::to_time_t(parse_time(text).value()) == 1893553445);
  }
  CHECK((parse_time("9999-12-31T23:59:59Z") > parse_time("2100-01-01T00:00:00Z")));
  CHECK_FALSE(parse_time("tomorrow"));
}

TEST_CASE("S3 listings") {
  const auto read = [](const std::string& xml) { return parse_page(parse_xml(xml), "p/"); };
  const auto document = [](const std::string& more) {
    return "<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"http://s3.example/\">"
           "<Prefix>p/</Prefix><KeyCount>3</KeyCount><Contents><Key>p/</Key></Contents>"
           "<Contents><Key>p/a+%2B&amp;lt;&#233;&#x6A21;&#x1F642;</Key></Contents>"
           "<CommonPrefixes><Prefix>p/sub/</Prefix></CommonPrefixes>"
           "<CommonPrefixes><Prefix>p/../</Prefix></CommonPrefixes>" +
           more + "</ListBucketResult>";
  };
  const Page plain = read(document("<NextContinuationToken/>")).value();
  REQUIRE(plain.entries.size() == 2);
  CHECK(plain.entries[0].name == "a+%2B&lt;é模🙂");
  CHECK((plain.entries[1].name == "sub" && plain.entries[1].is_folder));
  CHECK(read(document("<EncodingType>url</EncodingType>"))->entries[0].name == "a +&lt;é模🙂");
  CHECK(read(document("<NextContinuationToken>n</NextContinuationToken>"))->next == "n");
  CHECK(read(document("<Contents><Key>p/deep/er</Key></Contents>"))->entries[2].is_folder);
  CHECK(read("<ListBucketResult/>")->entries.empty());
  CHECK(parse_page(parse_xml("<ListBucketResult><Contents><Key>  </Key></Contents></ListBucketResult>"), "")
            ->entries.at(0)
            .name == "  ");
  for (const char* flaw : {"<IsTruncated>true</IsTruncated>", "<IsTruncated>1</IsTruncated>", "<Contents/>",
                           "<Contents><Key>q/a</Key></Contents>", "<CommonPrefixes>p/b/</CommonPrefixes>"}) {
    CHECK_FALSE(read(document(flaw)));
  }
  const std::string whole = document("");
  CHECK_FALSE(read(whole + "<ListBucketResult/>"));
  CHECK_FALSE(read("<!DOCTYPE a [<!ENTITY e \"p/a\">]><ListBucketResult/>"));
  for (std::size_t length = 0; length < whole.size(); ++length) CHECK_FALSE(read(whole.substr(0, length)));
}

TEST_CASE("XML that is nested deeply needs no deep stack") {
  constexpr int depth = 200'000;
  std::string xml;
  for (int i = 0; i < depth; ++i) xml += "<a>";
  xml += "<Code>x</Code>";
  for (int i = 0; i < depth; ++i) xml += "</a>";
  CHECK(xml_text(parse_xml(xml), "Code") == "x");
}

TEST_CASE("a line of an AWS file is read whole, or refused") {
  const std::string value = std::string(1 << 20, '=') + "%41";
  CHECK(parse_ini("[a]\nk=" + value + "\n", "file").at(0).second.at("k") == value);
  CHECK_THROWS_AS(parse_ini(std::string("[a]\nk=a\0b\n", 10), "file"), lens::Error);
}
