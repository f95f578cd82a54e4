// Names the plugin behind an exception that nothing can catch: one from a static initialiser, a destructor or a thread
// of its own. The process then ends with the exit code for a plugin's failure, where it would have aborted.
#pragma once

#include <string>

namespace lens::core {

// While it lives, such an exception on this thread is that library's. Later the stack tells whose it is.
class BlameWhileLoading {
 public:
  explicit BlameWhileLoading(const std::string& path);
  BlameWhileLoading(const BlameWhileLoading&) = delete;
  BlameWhileLoading& operator=(const BlameWhileLoading&) = delete;
  ~BlameWhileLoading();
};

}  // namespace lens::core
