// Files written by torch.save and torch.jit.save. docs/formats/pytorch.md says what is read.

#include <algorithm>

#include <lens/sdk/export.hpp>
#include <lens/sdk/format.hpp>

#include "formats/pth/archive.hpp"
#include "formats/pth/members.hpp"
#include "lib/codecs/memory_source.hpp"
#include "lib/pickle/start.hpp"
#include "lib/pth/legacy.hpp"

namespace pth {
namespace {

constexpr lens::FileType torch_file{LENS_TYPE_WEIGHTS, "*.pt *.pth *.bin *.ckpt *.pth.tar"};

bool is_old_tar(std::string_view head) {
  constexpr std::size_t block_bytes = 512;
  constexpr std::size_t magic_offset = 257;
  for (; head.size() >= block_bytes; head.remove_prefix(block_bytes)) {
    const std::string_view name = head.substr(0, head.find('\0'));
    if (head.substr(magic_offset).starts_with("ustar") && (name == "sys_info" || name == "storages")) return true;
  }
  return false;
}

bool is_pickle(std::string_view head) {
  if (pickle::begins_without_protocol(head)) return true;
  if (head.size() < 3 || head[0] != '\x80' || head[1] < 2 || head[1] > 5) return false;
  // Safetensors begins with a length of 8 bytes, whose upper ones are zero. No opcode is.
  return head[2] != '\0' && !(head.size() > 8 && head.substr(4).starts_with(std::string_view("\0\0\0\0{", 5)));
}

bool directory_names_torch(const lens::Source& source) {
  if (source.size() == lens::unknown) return false;
  const auto members = zip::directory_of(source);
  return members && find_top_folder(*members);
}

// A model's folder may have a data.pkl too. Torch's own archives have a version.
bool is_zipped_folder(const lens::Target& target) {
  if (!target.file_name().ends_with(".zip") || target.source().size() == lens::unknown) return false;
  const auto members = zip::directory_of(target.source());
  const auto is_weights = [&](const zip::Member& member) {
    return target.file_types().is(member.name, LENS_TYPE_WEIGHTS);
  };
  return members && std::ranges::any_of(*members, is_weights) &&
         std::ranges::none_of(*members, [](const zip::Member& member) { return member.name.ends_with("/version"); });
}

// Never certain, since the data files of a distributed checkpoint begin alike.
std::uint32_t probe_archive(const lens::Target& target) {
  if (is_zipped_folder(target)) return LENS_MATCH_NONE;
  const auto first = zip::read_local_header(codecs::MemorySource(std::string(target.head())).source(), 0);
  if ((first && find_top_folder({*first})) || directory_names_torch(target.source())) return LENS_MATCH_LIKELY;
  // TorchScript begins with its storages, and they are all that a cut file may show.
  if (first && first->name.ends_with("/data/0")) return LENS_MATCH_POSSIBLE;
  return torch_file.has_name(target.file_name()) ? LENS_MATCH_BY_NAME : LENS_MATCH_NONE;
}

struct Pytorch {
  static constexpr const char* id = "pytorch";
  static constexpr const char* description = "torch.save and TorchScript files, read without running their pickle";
  static constexpr std::array file_types{torch_file};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    const std::string_view head = target.head();
    if (head.starts_with(zip::local_signature)) return probe_archive(target);
    if (has_legacy_magic(head) || is_old_tar(head)) return LENS_MATCH_CERTAIN;
    if (is_pickle(head)) {
      // A distributed checkpoint's metadata names its class first of all.
      if (head.substr(0, 64).find("torch.distributed.checkpoint") != std::string_view::npos) return LENS_MATCH_NONE;
      return LENS_MATCH_LAST_RESORT + 1;
    }
    return torch_file.has_name(target.file_name()) ? LENS_MATCH_BY_NAME : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source source = target.source();
    const std::string_view head = target.head();
    if (head.starts_with(zip::local_signature) || zip::local_signature.starts_with(head)) {
      return describe_archive(source, catalog);
    }
    if (has_legacy_magic(head)) return describe_legacy(source, catalog);
    if (is_pickle(head)) return describe_plain_pickle(source, catalog);
    if (is_old_tar(head)) {
      throw lens::unsupported(target.name() +
                              " is in the tar format of torch 0.1, which is not read. Load it with "
                              "torch.load if you trust it, and save it again.");
    }
    if (directory_names_torch(source)) {
      throw lens::damaged("the file ends as a torch.save archive does, but its first bytes have been overwritten");
    }
    throw lens::unsupported(target.name() +
                            " begins with neither a ZIP header nor a pickle, so torch.save did not write "
                            "it. Check where it came from, or name its format with --format.");
  }
};

}  // namespace
}  // namespace pth

LENS_PLUGIN("pth", "Reads PyTorch checkpoints", lens::format<pth::Pytorch>())
