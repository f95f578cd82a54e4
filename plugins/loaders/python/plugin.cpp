#include <sys/stat.h>

#include <lens/sdk.hpp>

#include "detectors.hpp"

namespace lens::python {
namespace {

// What `ckpt_lens.open` starts. It serves tensors until Python closes the socket that is its standard input.
struct OpenCommand {
  static CommandSpec spec() {
    return {.id = "python-open",
            .operands = "TARGET",
            .summary = "Serves a checkpoint's tensors to ckpt_lens.open, which starts this command.",
            .examples = "  python -c 'import ckpt_lens; print(*ckpt_lens.open(\"model.safetensors\"))'\n",
            .flags = LENS_COMMAND_UNLISTED};
  }

  static void run(const Session& session) {
    struct stat stream {};
    if (session.operands().size() != 1 || fstat(STDIN_FILENO, &stream) != 0 || !S_ISSOCK(stream.st_mode))
      throw unsupported("this command is not for the terminal. Call ckpt_lens.open(TARGET) in Python.");
    Channel channel{Descriptor(STDIN_FILENO)};
    const Input input = session.open(session.operands().front());
    const WholeTensors checkpoint = input.tensors();
    channel.send(description_of(checkpoint, input.losses()));
    TensorServer server;
    while (const std::optional<std::string> request = channel.receive([] { return false; }))
      server.answer(json_walk::Json::parse(*request), checkpoint, channel);
    session.release(input);
  }

  static std::string verdict() { return ""; }
  static void write_text(Screen& /*screen*/) {}
  static void write_json(lens::Json& /*json*/) {}
  static void write_table(lens::Json& /*rows*/) {}
};

lens_extension loader() {
  static const lens_loader table{
      sizeof table, ".py",
      [](const lens_str* paths, size_t count, void** loaded, const lens_sink* error) {
        return guard(error, [&] {
          std::vector<std::string> files;
          for (const lens_str path : std::span(paths, count)) files.emplace_back(view(path));
          *loaded = new Detectors(std::move(files));
        });
      },
      [](void* loaded, size_t index) { return static_cast<const Detectors*>(loaded)->table(index); },
      [](void* loaded) { delete static_cast<Detectors*>(loaded); }};
  return {LENS_EXT_LOADER, &table};
}

}  // namespace
}  // namespace lens::python

LENS_PLUGIN("python", "Runs detectors that are written in Python, and serves ckpt_lens.open", lens::python::loader(),
            lens::command<lens::python::OpenCommand>())
