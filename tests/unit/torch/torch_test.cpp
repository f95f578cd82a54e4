#include <doctest/doctest.h>

#include "fixtures/pth/fixture.hpp"
#include "lib/codecs/memory_source.hpp"
#include "lib/torch/item.hpp"
#include "lib/torch/unsafe.hpp"
#include "lib/torch/walk.hpp"
#include "lib/zip/zip.hpp"

namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

const std::string tensor = "ctorch._utils\n_rebuild_tensor_v2\n)R";

Names names_in(const std::string& bytes) {
  const codecs::MemorySource memory(bytes);
  pickle::Input input(memory.source(), 0);
  pickle::Document document;
  const pickle::Node& root = document.load(input);
  Names names;
  for (const torch::Leaf& leaf : torch::find_tensors(document, root)) names.push_back(leaf.name);
  return names;
}

Names unsafe_in(const std::string& bytes) {
  const codecs::MemorySource memory(bytes);
  pickle::Input input(memory.source(), 0);
  pickle::Document document;
  status_of([&] { document.load(input); });
  return torch::unsafe_imports(document, memory.source());
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace

TEST_CASE("modules give their state dict's names, and names that collide get a suffix") {
  CHECK(names_in(fixture("graph.pkl")) == Names{"net.first.weight", "net.first.bias", "net.again.weight",
                                                "net.again.bias", "net.rnn.weight_ih_l0", "net.rnn.weight_hh_l0", "a.b",
                                                "a.b#2", "7.1"});
  CHECK(names_in(tensor + ".") == Names{"tensor"});
}

TEST_CASE("cycles, exponential sharing and depth are bounded") {
  CHECK(names_in("]q\1h\1a" + tensor + "a.") == Names{"1"});
  const std::size_t count = names_in(tensor + repeated("2\x86", 100) + ".").size();
  CHECK((count > 0 && count < 20'000));
  CHECK(names_in("]" + repeated("2\x86", 100) + tensor + "\x86.") == Names{"1"});
  CHECK(status_of([] { names_in(tensor + repeated("\x85", 100'000) + "."); }) == LENS_UNSUPPORTED);
}

TEST_CASE("a tensor is still found after the repeats are used up") {
  CHECK(names_in(tensor + repeated("2\x86", 100) + tensor + "\x86.").back() == "1");
}

TEST_CASE("unsafe imports are found by every route") {
  const std::string getattr = "c__builtin__\ngetattr\n";
  CHECK(unsafe_in("cposix\nsystem\n.") == Names{"posix.system"});
  CHECK(unsafe_in("c__builtin__\neval\n\xFF") == Names{"builtins.eval"});
  CHECK(unsafe_in("Vsubprocess\nVrun\n\x93.") == Names{"subprocess.run"});
  CHECK(unsafe_in("ccommands\nPopen\n.") == Names{"subprocess.Popen"});
  CHECK(unsafe_in("(ios\npopen\n.") == Names{"os.popen"});
  CHECK(unsafe_in("Vtorch\nVserialization.os.execv\n\x93.") == Names{"torch.serialization.os.execv"});
  CHECK(unsafe_in(getattr + "cm\nf\nV__globals__\n\x86R.") == Names{"m.f.__globals__"});
  CHECK(unsafe_in(getattr + "ctorch\nutils\nVcollect_env\n\x86R.") == Names{"torch.utils.collect_env"});
  CHECK(unsafe_in(getattr + "cm\nf\ncm\ng\n)R\x86R.") == Names{"builtins.getattr"});
  CHECK(unsafe_in("c_pickle\nloads\nC\14cos\nsystem\n.\x85R.") == Names{"os.system"});
  CHECK(unsafe_in("cpickle\nloads\ncm\ng\n)R\x85R.") == Names{"pickle.loads"});
}

TEST_CASE("ordinary imports are not unsafe") {
  CHECK(unsafe_in("ccommands.train\nConfig\n.").empty());
  CHECK(unsafe_in(fixture("graph.pkl")).empty());
  CHECK(unsafe_in(fixture("protocol2.pkl")).empty());
  CHECK(unsafe_in("c__builtin__\ngetattr\ncmodels\nDetect\nVforward\n\x86R.").empty());
  CHECK(unsafe_in("cpickle\nloads\nC\2N.\x85R.").empty());
  for (const char* path :
       {"osprey.Net", "models.system.Net", "builtins.set", "_codecs.encode", "code.model.Net", "trace.Config"}) {
    CAPTURE(path);
    CHECK(!torch::is_unsafe(path));
  }
}

TEST_CASE("an item is read from a stream of unknown size") {
  const std::string bytes = fixture("item.pt");
  const codecs::MemorySource memory(bytes);
  lens_source stream = *memory.source().get();
  stream.size_bytes = lens::unknown;
  const torch::Item item = torch::read_item(lens::Source(&stream));
  CHECK(item.type->dtype == LENS_F32);
  CHECK(item.shape == lens::Shape{5, 3});
  CHECK(item.layout.stride_elements == lens::Shape{1, 5});
  float first = 0;
  memory.source().read(item.storage.offset_bytes + item.layout.offset_bytes, &first, sizeof first);
  CHECK(first == 5);
  std::uint32_t crc = 0;
  memory.source().read(item.storage.checksum, &crc, sizeof crc);
  CHECK(crc == zip::crc32(bytes.substr(item.storage.offset_bytes, item.storage.length_bytes)));

  for (std::size_t size = 0; size < item.storage.offset_bytes; ++size) {
    CHECK(status_of([&] { torch::read_item(codecs::MemorySource(bytes.substr(0, size)).source()); }) == LENS_DAMAGED);
  }
}
