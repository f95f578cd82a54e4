#include "catalog/storage.hpp"

namespace lens::core {
namespace {

Extent extent_of(const lens_storage& storage) {
  if (storage.checksum_kind > LENS_CHECKSUM_CRC32C) throw plugin_error("a storage has an unknown kind of checksum");
  return {&Source::from(storage.source), storage.offset_bytes, storage.length_bytes, storage.checksum,
          storage.checksum_kind,         storage.flags};
}

}  // namespace

Layout layout_from(const lens_layout* declared) {
  if (declared == nullptr) return {};
  const lens_layout layout = widened(declared);
  if (layout.stride_elements == nullptr) return {layout.offset_bytes};
  return {layout.offset_bytes, Shape(layout.stride_elements, layout.stride_elements + layout.rank)};
}

Storage::Storage(const lens_storage& declared, const Plugin& format) : declared_(extent_of(declared)) {
  if (declared.locate != nullptr) deferred_.reset(new Deferred{&format, declared.locate, declared.context});
}

const Extent& Storage::exact() {
  if (!deferred_) return declared_;
  const std::lock_guard lock(deferred_->mutex);
  if (!deferred_->extent && !deferred_->failure) {
    try {
      locate();
    } catch (const Error& error) {
      deferred_->failure = std::make_unique<Error>(error);
    }
  }
  if (deferred_->failure) throw *deferred_->failure;
  return *deferred_->extent;
}

const Layout& Storage::layout_or(const Layout& of_piece) {
  exact();
  return deferred_ && deferred_->layout ? *deferred_->layout : of_piece;
}

void Storage::forget_checksum() {
  if (!deferred_) {
    declared_.checksum_kind = LENS_CHECKSUM_NONE;
    return;
  }
  deferred_->is_verified = true;
  if (deferred_->extent) deferred_->extent->checksum_kind = LENS_CHECKSUM_NONE;
}

void Storage::locate() {
  const lens_location_sink sink{deferred_.get(),
                                [](void* context, const lens_storage* exact, const lens_layout* layout) {
                                  std::string ignored;
                                  const lens_sink error = sink_into(ignored);
                                  guard(&error, [&] {
                                    auto& deferred = *static_cast<Deferred*>(context);
                                    if (layout != nullptr) deferred.layout = layout_from(layout);
                                    deferred.extent = extent_of(widened(exact));
                                  });
                                }};
  deferred_->format->call(deferred_->locate, deferred_->context, &sink);
  if (!deferred_->extent) throw deferred_->format->fault("it gave no valid location for a storage");
  if (!deferred_->extent->fits()) throw damaged("the data reaches past the end of what holds it");
  if (deferred_->is_verified) deferred_->extent->checksum_kind = LENS_CHECKSUM_NONE;
}

}  // namespace lens::core
