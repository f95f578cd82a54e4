#include "support/text.hpp"

#include <cmath>

#include "cli/console.hpp"
#include "config/yaml.hpp"
#include "report/writers.hpp"
#include "support.hpp"
#include "support/glob.hpp"

namespace lens::core {
namespace {

TEST_CASE("in a glob, * stays within a segment and ** crosses segments or matches none") {
  const auto check = [](const char* glob, std::initializer_list<const char*> yes,
                        std::initializer_list<const char*> no) {
    for (const std::string name : yes) CHECK_MESSAGE(Glob(glob).matches(name), name);
    for (const std::string name : no) CHECK_MESSAGE(!Glob(glob).matches(name), name);
  };
  check("*", {"weight", "a\nb", "\xff"}, {"a.b"});
  check("**", {"a", "a.b.c"}, {});
  check("a.*.c", {"a.b.c"}, {"a.c", "a.b.b.c", "aXb.c"});
  check("a.**.c", {"a.c", "a.b.c", "a.b.b.c"}, {"ac", "a.bc", "a.c.d"});
  check("**.mlp.**", {"mlp", "mlp.w", "a.mlp", "a.b.mlp.c.d"}, {"xmlp.w", "a.mlps.w"});
  check("**_proj.weight", {"a.q_proj.weight"}, {"a.q_proj.weights"});
  check("a[0]+(?|\\é", {"a[0]+(?|\\é"}, {"a0"});
}

TEST_CASE("escaping leaves text alone, and nothing that drives a terminal") {
  CHECK(escaped("层.é😀") == "层.é😀");
  CHECK(escaped(std::string("\x1b[2J\n\0\x7f", 7)) == "\\x1b[2J\\x0a\\x00\\x7f");
  CHECK(escaped("\xc2\x9b\xe2\x80\xa8") == "\\u009b\\u2028");
  CHECK(escaped("\xc0\xaf\xed\xa0\x80\xe5\xb1") == "\\xc0\\xaf\\xed\\xa0\\x80\\xe5\\xb1");
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const std::string text = escaped(random.bytes(random.below(20)));
    CHECK(is_utf8(text));
    CHECK(std::none_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x20 || c == 0x7F; }));
  }
}

TEST_CASE("a CSV field is quoted where needed, and is never a formula") {
  CHECK(csv_text("a.b") == "a.b");
  CHECK(csv_text("a,\"b\"") == "\"a,\"\"b\"\"\"");
  CHECK(csv_text("a;=1") == "\"a;=1\"");
  CHECK(csv_text("\t=1\r\n") == "\\x09=1\\x0d\\x0a");
  for (const std::string formula : {"=1", "+1", "-1", "@x", "  =1"}) CHECK(csv_text(formula) == "'" + formula);
}

TEST_CASE("lists for people") {
  const std::vector<std::string> items{"a", "b", "c", "d"};
  CHECK(lens::joined_up_to(items, 4) == "a, b, c, d");
  CHECK(lens::joined_up_to(items, 3) == "a, b, c and 1 more");
  CHECK(lens::listed(items, 3) == "a, b, c and d");
  CHECK(lens::listed(items, 2) == "a, b and 2 more");
  CHECK(lens::listed(std::span(items).first(1)) == "a");
  CHECK(lens::listed({}).empty());
}

TEST_CASE("numbers for people") {
  CHECK(with_commas(999) == "999");
  CHECK(with_commas(1234567) == "1,234,567");
  CHECK(byte_size(1023) == "1023 B");
  CHECK(byte_size(1536) == "1.5 KiB");
  CHECK(byte_size((1 << 20) - 1) == "1.0 MiB");
  CHECK(byte_size(UINT64_MAX) == "16.0 EiB");
  CHECK(exact_number(3e-2) == "0.03");
  CHECK(exact_number(1e6) == "1000000");
  CHECK(rounded_number(0.123456) == "0.1235");
  CHECK(rounded_number(123456789) == "123456789");
  CHECK(rounded_number(NAN) == "undefined");
  CHECK(rounded_number(0.99999999) == "0.99999999");
  CHECK(rounded_number(99.999) == "99.999");
  Random random(2);
  for (int round = 0; round < 1000; ++round) {
    const double value = std::ldexp(static_cast<double>(random.below(UINT64_MAX)), int(random.below(200)) - 150);
    CHECK(parse_number(exact_number(value)) == value);
  }
}

TEST_CASE("wrapping never cuts a word, and a suggestion is the nearest spelling") {
  CHECK(wrapped("ab cd a.very.long.name e", 2, 8) == "  ab cd\n  a.very.long.name\n  e\n");
  const std::vector<std::string> names{"mean", "max_abs"};
  CHECK(suggestion("Max-Asb", names) == " Did you mean 'max_abs'?");
  CHECK(suggestion("kurtosis", names) == " Use one of: mean, max_abs.");
}

TEST_CASE("the progress line gives the rate and the time left, and fits the terminal") {
  CHECK(progress_line(1 << 30, 4ULL << 30, 50, 120) ==
        "[####............]  25%  1.0 GiB of 4.0 GiB  20.5 MiB/s  2 min 31 s left");
  CHECK(progress_line(0, 100, 1, 120).find("left") == std::string::npos);
  CHECK(progress_line(200, 100, 1, 120).find("100%") != std::string::npos);
  for (std::size_t width = 20; width < 100; ++width) CHECK(progress_line(1, UINT64_MAX, 1e6, width).size() < width);
}

}  // namespace
}  // namespace lens::core
