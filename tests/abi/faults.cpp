#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace {

bool is_faulty(const char* place) {
  const char* wanted = std::getenv("FAULT_AT");
  return wanted != nullptr && std::strcmp(wanted, place) == 0;
}

void throw_at(const char* place) {
  if (is_faulty(place)) throw std::runtime_error(std::string("asked to throw in ") + place);
}

struct Global {
  Global() { throw_at("static_constructor"); }
  ~Global() { throw_at("static_destructor"); }
} global;

}  // namespace

extern "C" void reach(const char* place) {
  throw_at(place);
  if (std::strcmp(place, "analyzer_update") != 0) return;
  if (is_faulty("own_thread")) std::thread(throw_at, "own_thread").join();
  if (is_faulty("unknown_type")) throw 1;
}
