// A format of folders, which has only declarations for a probe: HEAD marks the folder, and w.slab holds F32 values.
#include <lens/sdk.hpp>

struct Slabs {
  static constexpr const char* id = "slabs";
  static constexpr const char* description = "For tests";
  static constexpr std::array file_types{lens::FileType{LENS_TYPE_MARKER, "HEAD"},
                                         lens::FileType{LENS_TYPE_PIECE, "*.slab"}};

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source file = lens::Folder(target).open("w.slab").value();
    const lens::StorageId storage = catalog.add(lens::Storage{file, 0, file.size()});
    catalog.add(lens::TensorSpec{"w", LENS_F32, {file.size() / sizeof(float)}, {{storage}}});
  }
};

LENS_PLUGIN("slabs", "For tests", lens::format<Slabs>())
