// From YAML to a merged config, and from metrics to findings.
#include "config/config.hpp"

#include <cmath>

#include "config/yaml.hpp"
#include "folder.hpp"
#include "rules/judge.hpp"
#include "scan/analyzers.hpp"
#include "support.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

TEST_CASE("YAML's traps are refused with their place") {
  const auto refuse = [](const std::string& text, const std::string& words) {
    check_refusal([&] { parse_yaml(text, "f"); }, words);
  };
  refuse("a: 1\nb: 2\na: 3", "f:3:1: the key 'a' is already given on line 1");
  refuse("a: &x [*x]", "contains it");
  refuse("a: 1\n---\nb: 2", "f:3:1: a second YAML document");
  refuse("a: 1\nb: \"open\nc: 3", "never closed");
  refuse("a: **.weight", "quotes");
  refuse("a: !is_float", "f:1:4: YAML reads a leading '!'");
  refuse("a: !(x > 1) && y", "leading '!'");
  refuse("a: &n !x y", "leading '!'");
  refuse("a: {std} is wide", "f:1:");
  refuse("a:\n\tb: 1", "tabs");
  refuse(",", "not valid YAML");
  refuse(std::string("\xFF\xFE"
                     "a\0",
                     4),
         "UTF-16");
  refuse(std::string(10'000, '['), "f:1:");
  std::string bomb = "a0: &a0 x\n";
  for (int i = 1; i < 20; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  refuse(bomb, "expands past the limit");
}

TEST_CASE("anchors, merge keys, CRLF and a BOM are ordinary YAML, and numbers are decimal") {
  const Node root =
      parse_yaml("\xEF\xBB\xBF---\r\na: &a {x: 1, y: 2}\r\nb: &b {y: 3, z: 010}\r\nc: {x: 5, <<: [*a, *b]}\r\n", "f");
  CHECK(root.require("c").require("x").number() == 5);
  CHECK(root.require("c").require("y").number() == 2);
  CHECK(root.require("c").require("z").number() == 10);
  for (const char* text : {"", "1,5", "0x10", "1_000", "nan", "inf", "1e999", "5%", "+-1"}) CHECK(!parse_number(text));
}

TEST_CASE("a base that two configs share is applied once, and paths are relative to the file that names them") {
  const Folder folder;
  const std::string base =
      folder.write("sub/base.yaml",
                   "{extends: [], inputs: m.pth, fail_on: warning, rules: {r: {when: a > b, params: {a: 1, b: 2}}}}");
  folder.write("left.yaml", "{extends: sub/base.yaml, rules: {r: {params: {a: 10}}}}");
  folder.write("sub/right.yaml", "{extends: ../sub/base.yaml, rules: {r: {params: {b: 20}}}}");
  const Config config = folder.load("extends: [left.yaml, sub/right.yaml]");
  CHECK(config.find_rule("r")->params.at(0).value == 10);
  CHECK(config.find_rule("r")->params.at(1).value == 20);
  CHECK(config.fail_on == FailOn::warning);
  CHECK(config.inputs == std::vector<std::string>{std::filesystem::path(base).replace_filename("m.pth")});
  CHECK(config.files.size() == 4);
  CHECK(config.find_rule("truncated") != nullptr);
}

TEST_CASE("a cycle or an absent base is refused where it is named") {
  const Folder folder;
  folder.write("other.yaml", "version: 1\nextends: ./top.yaml");
  check_refusal([&] { (void)folder.load("extends: other.yaml"); }, "other.yaml:2:10");
  check_refusal([&] { (void)folder.load("extends: absent.yaml"); }, "top.yaml:1:10: cannot read");
  check_refusal([&] { (void)folder.load("extends: lens:recomended"); }, "'lens:recommended'?");
}

TEST_CASE("a change to an inherited rule adds only parameters that it uses, and cannot drop its condition") {
  const Folder folder;
  folder.write("base.yaml", "{extends: [], rules: {r: {when: numel > limit, params: {limit: 1}}}}");
  const auto changed = [&](const std::string& rule) { return folder.load("extends: base.yaml\nrules:\n  r: " + rule); };
  CHECK(changed("{when: numel > limit*scale, params: {scale: 2}}").find_rule("r")->params.size() == 2);
  check_refusal([&] { changed("{params: {limt: 2}}"); }, "'limit'?");
  check_refusal([&] { changed("{when: numel >= limit, params: {limi: 2}}"); }, "'limit'?");
  check_refusal([&] { changed("{reported: true}"); }, "'enabled: false'");
}

TEST_CASE("a config that would silently check less than it seems to is refused") {
  const auto refuse = [](const std::string& text, const std::string& words) {
    check_refusal([&] { (void)Folder().load("extends: []\n" + text); }, words);
  };
  refuse("rule: {}", "top.yaml:2:1: unknown key 'rule'. Did you mean 'rules'?");
  refuse("rules: {truncatd: {enabled: false}}", "'truncated'?");
  refuse("rules: {truncated: {match: a}}", "proven while reading");
  refuse("rules: {r: {when: 1, match: {bucket: kernal}}}", "rule 'r': unknown bucket 'kernal'");
  refuse("rules: {r: {when: 1, match: {dtype: bf16}}}", "'BF16'?");
  refuse("rules: {r: {when: 1, match: {name: []}}}", "is empty");
  refuse("rules:\n  r:\n    when: 1\n    except:\n      - a\n      -\n", "an entry of 'except' is empty");
  refuse("rules: {r: {when: 1, overrides: {match: [], enabled: false}}}", "matches nothing");
  refuse("rules: {r: {when: 1, unless: s}, s: {when: 1, unless: r}}", "silence itself");
  refuse("rules: {r: {when: 1}, s: {when: 1}}\nexplains: {r: s, s: r}", "silence itself");
  refuse("explains: {truncatd: malformed}", ":2:12: unknown rule 'truncatd'. Did you mean 'truncated'?");
  refuse("explains: {truncated: [malformd]}", ":2:24: unknown rule 'malformd'");
  refuse("rules: {r: {when: 1, threshold_flag: {name: r}}}", "only a bundled rule can add a flag");
  refuse("version: 1\nextends:\u00A0[lens:structure]\nrules: {}\n", ":3:1: a no-break space");
  refuse("```yaml\nversion: 1\n```\n", "Markdown fence");
  refuse("ignore: {rule: malformd}", "'malformed'?");
}

// With x = 2, zero = 0, and everything else undefined.
double value_of(const std::string& text) {
  std::map<std::string, Operand> values{{"x", {2}}, {"zero", {0}}};
  const auto resolve = [&](const std::string& name, const std::string&) {
    return &values.emplace(name, Operand{NAN}).first->second;
  };
  return Expression({text, {"f"}}, resolve).evaluate();
}

TEST_CASE("expressions have the usual precedence") {
  CHECK(value_of("1 + x * 3 ^ 2") == 19);
  CHECK(value_of("-x ^ 2") == -4);
  CHECK(value_of("1e-1 * 1E+1 - x") == -1);
  CHECK(value_of("x > 1 || x > 5 && false") == 1);
  CHECK(value_of("!(x > 1) ? 5 : max (x, floor(3.5))") == 3);
  CHECK(value_of("(x > 1) == (zero < 1)") == 1);
  CHECK(value_of("x / zero > 1e300") == 1);
}

TEST_CASE("an expression reads only what decides it, and follows its variables as they change") {
  std::map<std::string, Operand> values;
  const auto resolve = [&](const std::string& name, const std::string&) { return &values[name]; };
  const Expression lazy({"a > 0 && (b > 0 || c > 0) && avg(c, c) < 1", {"lens:bundled"}}, resolve);
  const Expression whole({"(a > 0 && (b > 0 || c > 0) && avg(c, c) < 1)", {"f"}}, resolve);
  Random random(2);
  for (int round = 0; round < 500; ++round) {
    values[std::string(1, "abc"[random.below(3)])].value = std::array{-1.0, 0.5, 2.0, double{NAN}}[random.below(4)];
    bool has_read_b = false;
    const double value = lazy.evaluate([&](Operand& operand) { has_read_b |= &operand == &values["b"]; });
    CHECK((value == whole.evaluate() || (std::isnan(value) && std::isnan(whole.evaluate()))));
    CHECK(has_read_b == !(values["a"].value <= 0));
  }
}

TEST_CASE("what is undefined never passes") {
  for (const std::string text : {"none", "none > 1", "!(none > 1)", "max(1, none)", "zero / zero > 1", "sqrt(-x) > 1"})
    CHECK_MESSAGE(std::isnan(value_of(text)), text);
}

TEST_CASE("logic is decided if it would be the same whatever the undefined values were") {
  const std::array<std::string, 3> operands{"zero", "x", "none"};
  const auto expect = [](const std::string& text, double expected) {
    const double value = value_of(text);
    CHECK_MESSAGE((value == expected || (std::isnan(value) && std::isnan(expected))), text);
  };
  const std::array<std::array<double, 3>, 3> either{{{0, 1, NAN}, {1, 1, 1}, {NAN, 1, NAN}}};
  const std::array<std::array<double, 3>, 3> both{{{0, 0, 0}, {0, 1, NAN}, {0, NAN, NAN}}};
  for (std::size_t a = 0; a < 3; ++a) {
    for (std::size_t b = 0; b < 3; ++b) {
      expect(fmt::format("{} > 1 || {} > 1", operands[a], operands[b]), either[a][b]);
      expect(fmt::format("{} && {}", operands[a], operands[b]), both[a][b]);
      expect(fmt::format("!(!{} && !{})", operands[a], operands[b]), either[a][b]);
    }
  }
  expect("x ? 3 : none", 3);
  expect("zero ? none : 4", 4);
  expect("none ? 3 : 4", NAN);
  expect("none ? x : 2", 2);
  expect("none != 1", NAN);
  expect("sign(none)", NAN);
  expect("min(none, 1) < 5", NAN);
}

TEST_CASE("choices nest in either branch, and inside calls") {
  CHECK(value_of("zero ? 1 : zero ? 2 : x > 1 ? 3 : 4") == 3);
  CHECK(value_of("x ? zero ? 1 : 2 : 3") == 2);
  CHECK(value_of("zero ? x ? 1 : 2 : 3") == 3);
  CHECK(value_of("1 + max(zero ? 9 : 1, x < 1 || x > 1 ? -5 : 7) * (x ? 2 : 3)") == 3);
  CHECK(value_of("(zero ? 1 : 0) ? 5 : 6") == 6);
  CHECK(value_of("x>-1?-1:-2") == -1);
}

TEST_CASE("fallback replaces whatever is undefined in its first argument, and nothing else") {
  CHECK(value_of("fallback(x, 7)") == 2);
  CHECK(value_of("fallback (none, 7)") == 7);
  CHECK(value_of("fallback(max(1, none), 7)") == 7);
  CHECK(value_of("fallback(none > 1, 7)") == 7);
  CHECK(value_of("fallback(zero / zero, 0) > 1") == 0);
  CHECK(value_of("fallback(fallback(none, nothing), fallback(role_median(none), x))") == 2);
  CHECK(std::isnan(value_of("fallback(x, 1) > none")));
}

TEST_CASE("an expression that would mean something else than it seems to is refused") {
  const auto refuse = [](const std::string& text, const std::string& words) {
    check_refusal([&] { value_of(text); }, words);
  };
  refuse("x = 1", "not a comparison");
  refuse("0 < x < 1", "two comparisons");
  refuse("x > 0,5", "decimals");
  refuse("x > 1 and x < 3", "'&&'");
  refuse("sin(x + 1)", "not a function");
  refuse(std::string(5000, '('), "limit");
  for (const char* text : {"",
                           "x >",
                           "(x",
                           "x)",
                           "x x",
                           "1 2",
                           "2x",
                           "x & 1",
                           "x % 2",
                           "x > (0,5)",
                           "x ? 1",
                           "abs()",
                           "fallback(x)",
                           "fallback(",
                           "fallback(, 1)",
                           "fallback(x, 1, 2)",
                           "x : 1",
                           "x ? (1 : 2)",
                           "x ? 1, 2",
                           "x ? : 1",
                           "x $< 1"})
    refuse(text, "f:1:1: cannot read");
}

TEST_CASE("statistics over peers equal a plain computation") {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    Checkpoint checkpoint;
    std::vector<Tensor>& tensors = checkpoint.tensors;
    tensors.resize(1 + random.below(12));
    checkpoint.metrics.reserve(tensors.size(), 1);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].role = checkpoint.intern(std::array{"", "q", "q", "k"}[random.below(4)]);
      checkpoint.add_metrics(i, std::array{random.below(6) == 0 ? NAN : static_cast<double>(random.below(8))});
      if (i == 0 || random.below(5) > 0) continue;
      tensors[i].alias_of = 0;
      checkpoint.add_metrics(i, tensors[0].metrics.values());
    }
    Peers peers(checkpoint);
    for (const Tensor& tensor : tensors) {
      std::vector<double> others;
      for (const Tensor& other : tensors) {
        if (&other != (tensor.is_alias() ? &tensors[0] : &tensor) && !other.is_alias() && !other.role.empty() &&
            other.role == tensor.role && !std::isnan(other.metrics[0]))
          others.push_back(other.metrics[0]);
      }
      std::sort(others.begin(), others.end());
      const auto value = [&](const char* name) { return peers.value(*PeerStatistic::named(name), 0, tensor); };
      const auto quartile = [&](std::size_t which) {
        const std::size_t at = which * (others.size() - 1);
        return others[at / 4] + (others[(at + 3) / 4] - others[at / 4]) * static_cast<double>(at % 4) / 4;
      };
      REQUIRE(value("role_count") == others.size());
      CHECK(std::isnan(value("role_median")) == others.empty());
      if (others.empty()) continue;
      CHECK(value("role_median") == quartile(2));
      CHECK(value("role_iqr") == quartile(3) - quartile(1));
      CHECK(value("role_min") == others.front());
      CHECK(value("role_max") == others.back());
    }
  }
}

// The findings on the tensors a, b and c, of 1, 2 and 3 elements, and d, which is tied to c.
std::string judged(const std::string& text) {
  const Config config = Folder().load("extends: []\n" + text);
  Checkpoint checkpoint;
  for (const std::string name : {"a", "b", "c", "d"}) {
    const std::uint64_t count = std::min<std::uint64_t>(checkpoint.tensors.size() + 1, 3);
    checkpoint.tensors.push_back({.name = name, .state = TensorState::read, .shape = {count}, .element_count = count});
  }
  checkpoint.tensors[3].alias_of = 2;
  const Registry registry;
  const AnalyzerSet analyzers(config.analyzers);
  Judge(config, analyzers.tensor_metrics(), registry).judge(checkpoint);
  std::vector<std::string> lines;
  for (const Finding& f : checkpoint.findings)
    lines.push_back(fmt::format("{} {} {}: {}", name_of(f.severity), f.rule, joined(f.tensors, ""), f.message));
  return joined(lines, "; ");
}

TEST_CASE("tied tensors and groups share a finding") {
  CHECK(judged("rules: {r: {when: numel > n, params: {n: 15e-1}}}") ==
        "error r b: numel > n, with n = 1.5, numel = 2; error r cd: numel > n, with n = 1.5, numel = 3");
  CHECK(judged("rules: {r: {when: 1, group: true, except: b, message: '{{{numel}}}'}}") == "error r acd: {1}");
  CHECK(judged("rules: {r: {when: 1, group: true, except: {}, message: m}}") == "error r abcd: m");
}

TEST_CASE("an ignored tensor lends its group neither its message nor its severity") {
  CHECK(judged("rules: {r: {when: 1, group: true, severity: info, message: '{numel}',"
               " overrides: {match: a, severity: error}}}\nignore: {rule: r, name: a}") == "info r bcd: 2");
}

TEST_CASE("a cause hides its consequence, but never a more severe one, and an ignored cause never an error") {
  const auto rules = [](const char* cause, const char* effect) {
    return fmt::format(
        "rules:\n  cause: {{when: numel == 1, message: m, severity: {}}}\n"
        "  effect: {{when: numel == 1, message: m, severity: {}, unless: cause}}\n",
        cause, effect);
  };
  CHECK(judged(rules("error", "error")) == "error cause a: m");
  CHECK(judged(rules("info", "error")) == "error effect a: m; info cause a: m");
  CHECK(judged(rules("error", "warning") + "ignore: {rule: cause}").empty());
  CHECK(judged(rules("error", "error") + "ignore: {rule: cause}") == "error effect a: m");
}

TEST_CASE("`explains` adds to a rule's `unless`") {
  const std::string rules =
      "rules:\n  one: {when: numel == 1, message: m}\n  two: {when: numel == 2, message: m}\n"
      "  all: {when: 1, message: m, group: true, unless: one}\n";
  CHECK(judged(rules) == "error one a: m; error two b: m; error all bcd: m");
  CHECK(judged(rules + "explains: {two: [all]}") == "error one a: m; error two b: m; error all cd: m");
}

TEST_CASE("a rule that means lost data stays one") {
  const Config config = Folder().load(
      "extends: []\nrules: {truncated: {means_loss: false}, torn: {reported: true, means_loss: true}, odd: {reported: "
      "true}}");
  CHECK(config.find_rule("truncated")->means_loss);
  CHECK(config.find_rule("torn")->means_loss);
  CHECK(!config.find_rule("odd")->means_loss);
}

}  // namespace
}  // namespace lens::core
