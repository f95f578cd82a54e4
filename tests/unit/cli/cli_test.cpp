// Runs the built program.
#include <doctest/doctest.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

namespace fs = std::filesystem;

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

const std::string lens = LENS_EMULATOR + shell_word(LENS_BINARY);

std::string demo(const std::string& name) { return shell_word(LENS_DEMO "/" + name); }
std::string plugin(const std::string& name) { return shell_word(LENS_TEST_PLUGINS "/" + name); }

// A working folder with one tensor in m.safetensors.
class Workspace {
 public:
  Workspace() {
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
    write_model({1, 2, 3, 20});
  }
  ~Workspace() { fs::remove_all(folder_); }

  void write(const std::string& name, const std::string& bytes) const { std::ofstream(folder_ + "/" + name) << bytes; }

  void write_model(const std::array<float, 4>& values) const {
    const std::string header = R"({"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}})";
    write("m.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header +
                               std::string(reinterpret_cast<const char*>(values.data()), sizeof values));
  }

  // The words are looked for in standard output and standard error together.
  void expect(const std::string& command, int code, std::initializer_list<const char*> words = {}) const {
    const std::string line = "unset LENS_PLUGIN_PATH; cd " + shell_word(folder_) + " && " + command + " 2>&1";
    std::FILE* pipe = popen(line.c_str(), "r");
    REQUIRE(pipe != nullptr);
    std::string output;
    for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
    const int status = pclose(pipe);
    INFO(command, "\n", output);
    CHECK((WIFEXITED(status) ? WEXITSTATUS(status) : -1) == code);
    for (const std::string word : words) CHECK_MESSAGE(output.find(word) != std::string::npos, word);
  }

 private:
  std::string folder_ = fs::temp_directory_path() / "lens-test-XXXXXX";
};

const std::string analyze = lens + " analyze m.safetensors --config rules.yaml";

TEST_CASE_FIXTURE(Workspace, "the demo passes the clean file, and finds what is wrong with the others") {
  const std::string command = lens + " analyze --config " + demo("rules.yaml") + " ";
  expect(command, 0, {"PASS", "clean.pth"});
  expect(command + demo("corrupted_zero.pth"), 1, {"FAIL", "dead-layer", "layers.2.mlp.down_proj.weight"});
  expect(command + demo("corrupted_spike.pth"), 1, {"FAIL", "extreme-spike", "q_proj.weight[7, 19]"});
}

TEST_CASE_FIXTURE(Workspace, "the program explains itself") {
  expect(lens + " --version", 0, {"lens 0."});
  expect(lens + " --help", 0, {"analyze", "Examples:", "Exit codes:"});
  expect(lens + " analyze --help", 0, {"--config", "--num-workers", "Examples:"});
  expect(lens + " plugins", 0, {"Reads local files", "stats", "Formats", "pytorch, safetensors"});
  expect(lens + " plugins quantization", 0, {"quantization-check", "analyzer quantization"});
  expect(lens + " plugins stats", 0, {"p99_abs"});
  expect(lens + " rules", 0, {"truncated", "non-finite", "abnormal-norm"});
  expect(lens + " rules dead-layer", 0, {"What to do", "threshold = 0.9999"});
  expect(lens + " rules dead-layr", 2, {"'dead-layer'?"});
  expect(lens + " analyse", 2, {"'analyze'?"});
  expect(lens, 2, {"Usage:"});
}

TEST_CASE_FIXTURE(Workspace, "without plugins the host can read nothing, and says so") {
  expect("mkdir -p bin lib/lens/plugins && cp " + shell_word(LENS_BINARY) + " bin/lens", 0);
  expect(LENS_EMULATOR "bin/lens analyze m.safetensors", 3, {"no plugins", "lib/lens/plugins"});
}

TEST_CASE_FIXTURE(Workspace, "a plugin that cannot be used is exit 3, with its name") {
  const std::string command = lens + " analyze m.safetensors --plugin-dir ";
  expect(command + plugin("wrong-abi"), 3, {"wrong-abi.so", "version 99"});
  expect(command + plugin("no-entry"), 3, {"no-entry.so", "lens_plugin_entry"});
  expect(command + plugin("taken-id"), 3, {"taken-id.so", "'stats'"});
  expect(command + "absent", 3, {"absent"});
  write("text.so", "not a library");
  expect(command + ".", 3, {"text.so"});
  write("rules.yaml", "analyzers: {counter: {throws: true}}");
  expect(analyze + " --plugin-dir " + plugin("sdk-counter"), 3, {"'counter'", "asked to throw"});
}

TEST_CASE_FIXTURE(Workspace, "a plugin in plain C works, and one built with -ffast-math costs no subnormals") {
  write("rules.yaml", "{analyzers: {plain: {}}, rules: {sum: {when: total > 0, message: 'total {total}'}}}");
  expect(analyze + " --plugin-dir " + plugin("plain-c"), 1, {"total 26"});
  write_model({1e-40F, 1e-40F, 1e-40F, 1e-40F});
  expect(analyze + " --plugin-dir " + plugin("fast-math"), 1, {"total 4e-40"});
}

TEST_CASE_FIXTURE(Workspace, "a custom analyzer brings its options, its metric and its rule") {
  const std::string folder = plugin("sdk-counter");
  write("rules.yaml", "analyzers: {counter: {}}");
  expect(analyze, 3, {"rules.yaml:1", "'counter'"});
  expect(analyze + " --plugin-dir " + folder, 1, {"too-large", "1 too large"});
  write("rules.yaml", "{analyzers: {counter: {limit: 1.5}}, rules: {too-large: {severity: warning}}}");
  expect("LENS_PLUGIN_PATH=" + folder + " " + analyze, 0, {"3 too large"});
  expect("LENS_PLUGIN_PATH=" + folder + " " + analyze + " --plugin-dir " + folder, 0, {"3 too large"});
  write("rules.yaml", "analyzers: {counter: {limt: 1}}");
  expect(analyze + " --plugin-dir " + folder, 2, {"'limit'?"});
  write("rules.yaml", "rules: {mine: {when: above > 0}}");
  expect(analyze + " --plugin-dir " + folder, 2, {"'counter'", "not enabled"});
}

TEST_CASE_FIXTURE(Workspace, "plugins never load from the working folder, the checkpoint's or a config") {
  expect("mkdir -p plugins on-demand lib/lens/plugins && for to in . plugins on-demand lib/lens/plugins; do cp " +
             plugin("wrong-abi") + "/*.so $to; done",
         0);
  expect("LENS_PLUGIN_PATH=: " + lens + " analyze m.safetensors", 0);
  write("rules.yaml", "analyzers: {./wrong-abi.so: {}}");
  expect(analyze, 3, {"no plugin offers"});
}

}  // namespace
