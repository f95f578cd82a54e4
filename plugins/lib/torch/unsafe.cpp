// A list of what is known to be harmful, since checkpoints are full of harmless classes that no list could name.
#include "lib/torch/unsafe.hpp"

#include <set>

#include "lib/codecs/memory_source.hpp"
#include "lib/pickle/bytes.hpp"
#include "lib/torch/calls.hpp"

namespace torch {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr int max_nesting = 4;
// For a pickle that another one loads, and half as much at each further level, since all are in memory at once.
constexpr std::uint64_t max_nested_bytes = 64 << 20;
constexpr int legacy_pickles = 5;

// Lists are words between spaces. An entry also covers everything below it. Where a project might give its own
// package the same name, as with "code", only the harmful members are listed.
constexpr std::string_view unsafe_paths =
    // Commands, processes and native code
    " os posix nt subprocess _posixsubprocess popen2 pty pexpect ctypes"
    " _ctypes cffi asyncio.subprocess asyncio.unix_events asyncio.create_subprocess_shell"
    " asyncio.create_subprocess_exec multiprocessing.Process multiprocessing.context.Process multiprocessing.util"
    " multiprocessing.spawn _thread.start_new_thread signal.raise_signal platform.popen platform._syscmd_ver"
    " uuid._get_command_stdout _osx_support _aix_support pipes.Template webbrowser pip venv ensurepip"
    " distutils.spawn setuptools numpy.distutils numpy.f2py numpy.ctypeslib"
    // Text that is run as code, and imports by name
    " builtins.eval builtins.exec builtins.execfile builtins.compile builtins.__import__ builtins.apply"
    " builtins.breakpoint builtins.input builtins.globals builtins.locals builtins.vars sys runpy importlib imp"
    " zipimport _frozen_importlib _frozen_importlib_external pkgutil pydoc code.interact code.InteractiveInterpreter"
    " code.InteractiveConsole codeop pdb bdb profile.run profile.runctx profile.Profile cProfile trace.Trace timeit"
    " doctest idlelib lib2to3 marshal types.CodeType types.FunctionType logging.config dataclasses._create_fn"
    " sympy.sympify sympy.core.sympify sympy.parsing pandas.eval numpy.testing"
    // Functions that are stored as bytecode
    " dill._dill._create_code dill._dill._create_function dill._dill._import_module dill._dill._eval_repr"
    " cloudpickle.cloudpickle._make_function cloudpickle.cloudpickle._make_skel_func"
    " cloudpickle.cloudpickle.subimport"
    // Files and the network
    " builtins.open builtins.file io.open io.FileIO _io.open _io.FileIO codecs.open shutil socket _socket ssl"
    " urllib.request urllib2 urllib3 http.client httplib requests httpx aiohttp ftplib smtplib telnetlib"
    " urllib.urlopen urllib.urlretrieve"
    // Writers of files, for which even a reference is no part of a model. `writes_files` knows more by their call.
    " numpy.save numpy.savez numpy.savez_compressed numpy.savetxt torch.save torch.serialization.save joblib.dump"
    " joblib.numpy_pickle.dump logging.FileHandler logging.basicConfig logging.handlers py_compile compileall"
    " distutils.file_util distutils.dir_util"
    // Loaders of other files, whose content cannot be seen from here
    " shelve joblib.load joblib.numpy_pickle.load numpy.load pandas.read_pickle pandas.io.pickle yaml.load"
    " yaml.unsafe_load pickle.load pickle.Unpickler pickle._load pickle._Unpickler dill.load torch.load"
    " torch.serialization.load torch.jit.load torch.hub torch.package"
    // Torch's own ways to run a command or code
    " torch.utils.collect_env torch.utils.cpp_extension torch.utils.bottleneck torch._inductor.codecache"
    " torch.ops.load_library torch.jit.unsupported_tensor_ops torch._dynamo.guards.GuardBuilder"
    " torch.fx.experimental.symbolic_shapes.ShapeEnv.evaluate_guards_expression ";

// Values that only describe something, although their module is listed.
constexpr std::string_view harmless_paths =
    " os.stat_result os.terminal_size os.PathLike posix.stat_result posix.uname_result sys.version_info"
    " socket.AddressFamily ";

// Attributes that lead from any object to the interpreter, or to a module that another one has imported.
constexpr std::string_view unsafe_attributes =
    " __globals__ __builtins__ __subclasses__ __import__ __code__ __getattribute__ __dict__ __self__ __loader__"
    " f_globals f_builtins os _os sys _sys subprocess builtins importlib ctypes shutil system popen Popen write_text"
    " write_bytes unlink ";

constexpr std::string_view nested_loaders =
    " pickle.loads pickle._loads dill.loads dill._dill.loads cloudpickle.loads torch.storage._load_from_bytes ";

bool lists(std::string_view list, std::string_view word) {
  if (word.empty() || word.find(' ') != std::string_view::npos) return false;
  for (std::size_t at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    if (list[at - 1] == ' ' && list[at + word.size()] == ' ') return true;
  }
  return false;
}

// Whether the path is an entry of the list, or lies below one.
bool covers(std::string_view list, std::string_view path) {
  constexpr std::size_t longest_entry = 128;
  for (std::size_t dot = path.find('.'); dot < longest_entry; dot = path.find('.', dot + 1)) {
    if (lists(list, path.substr(0, dot))) return true;
  }
  return lists(list, path);
}

bool has_unsafe_attribute(std::string_view dotted) {
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = dotted.find('.', start);
    if (lists(unsafe_attributes, dotted.substr(start, end - start))) return true;
  }
  return false;
}

class Search {
 public:
  std::set<std::string> found;

  void run(const pickle::Document& document, const lens::Source& source, int nesting) {
    std::set<const Node*> indirect;  // getters and loaders, which are as safe as their arguments
    for (const Node* global : document.globals()) {
      const std::string path = modern(*global);
      // A user's module may be called anything, so attributes count only in the name.
      const bool is_dotted = global->name().find('.') != std::string_view::npos || global->name().starts_with("__");
      if (is_unsafe(path) || (is_dotted && has_unsafe_attribute(global->name()))) found.insert(path);
      if (is_getter(path) || covers(nested_loaders, path)) indirect.insert(global);
    }
    std::vector<bool> is_called(document.node_count());
    for (const Node* object : document.objects()) {
      // A class without arguments is how any instance is pickled, and it is given no file.
      if (object->callable().is(Kind::global) && object->arguments().items().empty() && object->items().empty())
        continue;
      if (is_called[object->callable().id()]) continue;
      is_called[object->callable().id()] = true;
      if (writes_files(*object)) found.insert(resolve(object->callable()));
    }
    if (indirect.empty()) return;

    std::set<const Node*> uncalled = indirect;
    std::set<const Node*> payloads;
    for (const Node* object : document.objects()) {
      if (!indirect.contains(&object->callable())) continue;
      uncalled.erase(&object->callable());
      const std::string path = modern(object->callable());
      if (is_getter(path)) {
        check_getter(*object, path);
      } else if (payloads.insert(&object->arguments()[0]).second &&
                 !check_nested(object->arguments()[0], source, nesting)) {
        found.insert(path);
      }
    }
    // These are handed to something else, which will call them with arguments that cannot be seen.
    for (const Node* global : uncalled) found.insert(modern(*global));
  }

 private:
  static bool is_getter(std::string_view path) {
    return lists(" builtins.getattr operator.attrgetter operator.methodcaller ", path);
  }

  // Bound methods and nested classes are pickled with getattr, so it is judged by what it fetches.
  void check_getter(const Node& call, const std::string& getter) {
    const bool has_owner = getter == "builtins.getattr";
    const std::string_view attribute = call.arguments()[has_owner ? 1 : 0].text();
    const std::string path = has_owner ? resolve(call) : "object." + std::string(attribute);
    if (attribute.empty()) {
      found.insert(getter);
    } else if (is_unsafe(path) || covers(nested_loaders, path) || has_unsafe_attribute(attribute) ||
               (!has_owner && is_writing_method(attribute))) {
      found.insert(path);
    }
  }

  // False if the pickle that the argument holds cannot be read.
  bool check_nested(const Node& argument, const lens::Source& outer, int nesting) {
    const auto bytes = pickle::Bytes::of(argument);
    if (!bytes || nesting == max_nesting) return false;
    pickle::Document inner(pickle::Limits{max_nested_bytes >> nesting});
    std::optional<codecs::MemorySource> memory;
    std::optional<lens::Source> source;
    bool is_whole = true;
    try {
      if (auto loaded = bytes->loaded()) memory.emplace(std::move(*loaded));
      source = memory ? memory->source() : bytes->open(outer);
      pickle::Input input(*source, 0);
      // The legacy format of torch.save begins with a magic number, and has more pickles after it.
      const int count = inner.load(input).is(Kind::big_integer) ? legacy_pickles : 1;
      for (int i = 1; i < count; ++i) inner.load(input);
    } catch (const lens::Error& error) {
      if (error.status() != LENS_DAMAGED) throw;
      is_whole = false;
    }
    if (source) run(inner, *source, nesting + 1);
    return is_whole;
  }
};

}  // namespace

bool is_unsafe(std::string_view path) { return covers(unsafe_paths, path) && !lists(harmless_paths, path); }

std::vector<std::string> unsafe_imports(const pickle::Document& document, const lens::Source& source) {
  Search search;
  search.run(document, source, 0);
  return {search.found.begin(), search.found.end()};
}

}  // namespace torch
