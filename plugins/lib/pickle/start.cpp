#include "lib/pickle/start.hpp"

#include <algorithm>
#include <array>

#include "lib/codecs/memory_source.hpp"
#include "lib/pickle/document.hpp"

namespace pickle {

bool begins_without_protocol(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.empty() || !is_first_opcode(head.front())) return false;
  // A list of words can pass for imports. A pickler also makes its first memo entry, unless that was optimized away.
  constexpr std::array marks{"p0\n"sv, "p1\n"sv, "q\0"sv, "q\1"sv, "cnumpy."sv};
  if (std::ranges::none_of(marks, [&](std::string_view mark) { return head.find(mark) != head.npos; })) return false;
  const codecs::MemorySource start{std::string(head)};
  Input input(start.source(), 0);
  Document document;
  try {
    document.load(input);
  } catch (const EndsEarly&) {
    return document.opcode_count() > 2;
  } catch (const lens::Error&) {
    return document.opcode_count() > 6;
  }
  return true;
}

}  // namespace pickle
