#include "lib/torch/calls.hpp"

#include <array>
#include <cctype>
#include <set>
#include <unordered_set>

#include <lens/sdk/tensor.hpp>

#include "lib/torch/unsafe.hpp"

namespace torch {
namespace {

using lens::has_word;
using pickle::Kind;
using pickle::Node;

constexpr int max_chain = 16;

// Packages whose `save` and `write` are known to mean a file. What a user's own do, nobody can tell from here.
constexpr std::string_view writing_packages =
    "numpy torch scipy pandas jax flax orbax tensorflow keras safetensors transformers accelerate datasets joblib "
    "sklearn xgboost lightgbm h5py tables zarr pyarrow polars onnx PIL cv2 imageio skimage matplotlib torchvision "
    "torchaudio soundfile tensorboard tensorboardX fsspec pathlib pickle dill cloudpickle json yaml csv plistlib xml "
    "configparser io _io gzip bz2 lzma zipfile tarfile sqlite3 _sqlite3 dbm wave mailbox mmap fileinput tempfile "
    "py_compile compileall zipapp distutils logging argparse tracemalloc pstats";

// A name counts if it is one of these, or begins with one and an underscore.
constexpr std::string_view writing_verbs =
    "save savez savetxt savemat savefig dump write mmwrite imwrite imsave tofile export extract extractall open memmap "
    "touch mkdir mkstemp mkdtemp rmdir rmtree unlink rename replace truncate chmod symlink hardlink copy_file "
    "move_file to_csv to_pickle to_json to_parquet to_hdf to_excel to_feather to_html to_xml to_stata to_sql "
    "from_file connect";

// Classes that open the file that they are given.
constexpr std::string_view writing_classes = "File Writer FileHandler FileType FileInput HDFStore Wave_write mmap mbox";

// Functions that only build data. Classes of the packages below count too.
constexpr std::string_view building_functions =
    "builtins.set builtins.frozenset builtins.list builtins.tuple builtins.dict builtins.bytes builtins.bytearray "
    "builtins.complex builtins.slice builtins.range builtins.xrange builtins.int builtins.float builtins.str "
    "builtins.object builtins.getattr _codecs.encode collections.defaultdict collections.deque array.array "
    "array._array_reconstructor datetime.datetime datetime.date datetime.time datetime.timedelta datetime.timezone "
    "functools.partial re._compile logging.getLogger pickle.loads _io.BytesIO _io.StringIO numpy.dtype numpy.ndarray "
    "numpy.frombuffer numpy.fromstring numpy.array torch.device torch.serialization._get_layout "
    "torch.storage._load_from_bytes jax._src.array._reconstruct_array jax._src.device_array.reconstruct_device_array "
    "deepspeed.utils.tensor_fragment.fragment_address";
constexpr std::string_view building_packages =
    "collections argparse types pathlib decimal fractions uuid random numpy scipy sklearn joblib torch __torch__";
// The settings in every Trainer's training_args.bin, and in each of DeepSpeed's rank files.
constexpr std::string_view settings_modules =
    "transformers.training_args transformers.training_args_seq2seq transformers.trainer_utils "
    "transformers.trainer_pt_utils accelerate.state accelerate.utils.dataclasses deepspeed.runtime.fp16.loss_scaler "
    "deepspeed.runtime.zero.config transformers.integrations.deepspeed";
// How NumPy, torch and Cython name the functions that their pickles call.
constexpr std::string_view building_prefixes =
    "_rebuild_ _reconstruct _mareconstruct _frombuffer _convert_to_stringdtype scalar __randomstate_ctor "
    "__generator_ctor __bit_generator_ctor __pyx_unpickle newObj build_ restore_type_tag";

template <class Test>
bool any_word(std::string_view words, Test test) {
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = words.find(' ', start);
    if (test(words.substr(start, end - start))) return true;
  }
  return false;
}

std::string_view package_of(std::string_view path) { return path.substr(0, path.find('.')); }
std::string_view last_name_of(std::string_view path) { return path.substr(path.rfind('.') + 1); }

std::string resolve_within(const Node& node, int chain) {
  if (node.is(Kind::global)) return modern(node);
  const std::string maker = chain < max_chain ? modern(node.callable()) : "";
  if (maker == "functools.partial") {
    return resolve_within(node.state().is(Kind::tuple) ? node.state()[0] : node.arguments()[0], chain + 1);
  }
  if (maker != "builtins.getattr") return "object";
  return resolve_within(node.arguments()[0], chain + 1).append(".").append(node.arguments()[1].text());
}

bool is_builder(std::string_view path) {
  if (has_word(building_functions, path)) return true;
  const std::string_view name = last_name_of(path);
  const std::size_t first = name.find_first_not_of('_');
  if (first == std::string_view::npos) return false;
  const bool is_class = std::isupper(static_cast<unsigned char>(name[first])) != 0;
  if (!has_word(building_packages, package_of(path))) {
    return is_class && has_word(settings_modules, path.substr(0, path.rfind('.')));
  }
  return is_class || name.ends_with("_matrix") || (path.starts_with("scipy.sparse.") && name.ends_with("_array")) ||
         any_word(building_prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

// Protocol 2 writes Python 2's module names, and a C module stands for the one that wraps it.
std::string modern(const Node& global) {
  using Renaming = std::pair<std::string_view, std::string_view>;
  constexpr auto renamed = std::to_array<Renaming>({
      {"__builtin__", "builtins"},
      {"__builtins__", "builtins"},
      {"commands", "subprocess"},
      {"thread", "_thread"},
      {"cPickle", "pickle"},
      {"_pickle", "pickle"},
      {"_operator", "operator"},
      {"copy_reg", "copyreg"},
  });
  for (const auto& [old_name, name] : renamed) {
    if (global.module() == old_name) return std::string(name).append(".").append(global.name());
  }
  return std::string(global.path());
}

std::string resolve(const Node& node) { return resolve_within(node, 0); }

bool is_writing_method(std::string_view name) {
  return any_word(writing_verbs, [&](std::string_view verb) {
    return name.starts_with(verb) && (name.size() == verb.size() || name[verb.size()] == '_');
  });
}

bool writes_files(const Node& object) {
  const std::string path = resolve(object.callable());
  const std::string_view name = last_name_of(path);
  if (package_of(path) != "object" && !has_word(writing_packages, package_of(path))) return false;
  return is_writing_method(name) ||
         any_word(writing_classes, [&](std::string_view ending) { return name.ends_with(ending); });
}

std::vector<std::string> unknown_calls(const pickle::Document& document) {
  std::unordered_set<const Node*> seen;
  std::set<std::string> unknown;
  for (const Node* object : document.objects()) {
    // Before protocol 2, and for some classes still, an instance is made by a function that is given the class.
    const bool is_made =
        object->callable().name() == "_reconstructor" && modern(object->callable()).starts_with("copyreg.");
    const Node& callable = is_made ? object->arguments()[0] : object->callable();
    if (!seen.insert(&callable).second) continue;
    std::string path = resolve(callable);
    if (!is_builder(path) && !is_unsafe(path) && !writes_files(*object)) unknown.insert(std::move(path));
  }
  return {unknown.begin(), unknown.end()};
}

}  // namespace torch
