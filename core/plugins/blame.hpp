// Names the plugin behind an exception that nothing can catch: one from a static initialiser, a destructor or a thread
// of its own. The process then ends with the exit code for a plugin's failure, where it would have aborted.
#pragma once

#include <string>

#include "support/basics.hpp"
#include "support/memory.hpp"

namespace lens::core {

// While it lives, such an exception on this thread is that library's. Later the stack tells whose it is.
class BlameWhileLoading {
 public:
  explicit BlameWhileLoading(const std::string& path);
  BlameWhileLoading(const BlameWhileLoading&) = delete;
  BlameWhileLoading& operator=(const BlameWhileLoading&) = delete;
  ~BlameWhileLoading();
};

// The error as a fault of this plugin. One that has only passed through it keeps the name of the plugin that caused it,
// and lack of memory is no plugin's fault.
Error blamed(std::string_view plugin, const Error& error);

[[noreturn]] void rethrow_with_blame(const Error& error, const void* function);

// As lens::call, for a function that reached the host without its plugin, as a codec does. Its address names that.
template <class Function, class... Arguments>
void call_with_blame(Function function, Arguments... arguments) {
  try {
    lens::call(function, arguments...);
  } catch (const Error& error) {
    rethrow_with_blame(error, reinterpret_cast<const void*>(function));
  }
}

}  // namespace lens::core
