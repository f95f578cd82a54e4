/* A transport that serves one file, a format that stores a tensor in each possible way, a scheme and a digest. */
#include <stdio.h>

#include "frozen.h"

typedef struct File {
  char magic[4];
  float strided[6], located[2], compressed[2];
  int8_t encoded[4], codes[4];
} File;

static const File content = {{'F', 'R', 'Z', '1'}, {1, 2, 3, 4, 5, 6}, {7, 8}, {9, 10}, {1, 2, 3, 4}, {5, 6, 7, 8}};

static lens_status transport_create(const lens_options* options, void** self, const lens_sink* error) {
  REACH();
  return LENS_OK;
}

static void transport_destroy(void* self) { REACH(); }

static lens_status transport_open(void* self, lens_str address, int file_only, lens_opened* opened,
                                  const lens_sink* error) {
  REACH();
  if (equals(address, "frozen://folder") && !file_only) {
    opened->kind = LENS_ENTRY_FOLDER;
    return LENS_OK;
  }
  if (!equals(address, "frozen://model")) return LENS_NOT_FOUND;
  opened->kind = LENS_ENTRY_FILE;
  opened->file = (void*)&content;
  opened->size_bytes = sizeof content;
  opened->sha256 = TEXT("0000000000000000000000000000000000000000000000000000000000000034");
  return LENS_OK;
}

static lens_status transport_read(void* file, uint64_t offset, void* out, size_t length, const lens_sink* error) {
  REACH();
  memcpy(out, (const char*)file + offset, length);
  return LENS_OK;
}

static lens_status transport_check_unchanged(void* file, const lens_sink* error) {
  REACH();
  return LENS_OK;
}

static void transport_close(void* file) { REACH(); }

static lens_status transport_list(void* self, lens_str folder, const lens_entry_sink* entries, const lens_sink* error) {
  REACH();
  entries->add(entries->context, TEXT("model.safetensors"), LENS_ENTRY_FILE);
  return LENS_OK;
}

static lens_status transport_join(void* self, lens_str base, int is_folder, lens_str path, const lens_sink* address,
                                  const lens_sink* error) {
  REACH();
  address->write(address->context, TEXT("frozen://"));
  address->write(address->context, equals(path, "model.safetensors") ? TEXT("model") : path);
  return LENS_OK;
}

static lens_status transport_display(void* self, lens_str address, const lens_sink* text, const lens_sink* error) {
  REACH();
  text->write(text->context, address);
  return LENS_OK;
}

const lens_transport transport = {sizeof transport, "frozen",       transport_create,          transport_destroy,
                                  transport_open,   transport_read, transport_check_unchanged, transport_close,
                                  transport_list,   transport_join, transport_display};

static lens_status codec_create(void** state, const lens_sink* error) {
  REACH();
  return LENS_OK;
}

/* It copies. */
static lens_status codec_step(void* state, lens_codec_step* step, const lens_sink* error) {
  REACH();
  step->consumed_bytes = step->produced_bytes = step->in_bytes < step->out_bytes ? step->in_bytes : step->out_bytes;
  if (step->produced_bytes > 0) memcpy(step->out, step->in, step->produced_bytes);
  step->complete = step->consumed_bytes == step->in_bytes;
  return LENS_OK;
}

static void codec_destroy(void* state) { REACH(); }

static lens_status storage_locate(void* source, const lens_location_sink* location, const lens_sink* error) {
  REACH();
  const lens_storage exact = {sizeof exact, 0, source, offsetof(File, located), .length_bytes = sizeof content.located};
  location->set(location->context, &exact, NULL);
  return LENS_OK;
}

static lens_status encoding_decode(void* context, const void* blocks, size_t count, uint64_t first, void* out,
                                   const lens_sink* error) {
  REACH();
  for (size_t i = 0; i < count; ++i) ((float*)out)[i] = 0.5F * ((const int8_t*)blocks)[i];
  return LENS_OK;
}

static lens_status tensor_read(void* context, uint64_t first, size_t count, void* out, const lens_sink* error) {
  REACH();
  for (size_t i = 0; i < count; ++i) ((float*)out)[i] = (float)(20 + first + i);
  return LENS_OK;
}

static lens_status format_probe(const lens_target* target, uint32_t* match, const lens_sink* error) {
  REACH();
  *match = target->head.size >= 4 && memcmp(target->head.data, "FRZ1", 4) == 0 ? LENS_MATCH_CERTAIN : LENS_MATCH_NONE;
  return LENS_OK;
}

/* Adds a tensor that is one piece, of a storage of its own. */
static lens_status add(const lens_catalog* catalog, lens_tensor tensor, lens_storage storage, const lens_layout* layout,
                       const lens_sink* error) {
  lens_piece piece = {sizeof piece, .layout = layout};
  const lens_piece* const pieces[] = {&piece};
  storage.struct_size = sizeof storage;
  TRY(catalog->add_storage(catalog, &storage, &piece.storage, error));
  tensor.struct_size = sizeof tensor;
  tensor.pieces = pieces;
  tensor.piece_count = 1;
  return catalog->add_tensor(catalog, &tensor, error);
}

#define TENSOR(title, type, axes) .name = TEXT(title), .dtype = type, .rank = sizeof axes / sizeof *axes, .shape = axes
#define STORED(field) .source = file, .offset_bytes = offsetof(File, field), .length_bytes = sizeof content.field

static lens_status format_describe(const lens_target* target, const lens_catalog* catalog, void** reader,
                                   const lens_sink* error) {
  static const uint64_t two[] = {2}, four[] = {4}, matrix[] = {2, 3}, by_columns[] = {1, 2};
  static const lens_layout layout = {sizeof layout, 0, by_columns, 2};
  static const lens_codec codec = {sizeof codec, codec_create, codec_step, codec_destroy};
  static const lens_encoding halves = {sizeof halves, 1, 1, encoding_decode, NULL};
  const lens_source *file = target->source, *slice = NULL, *decoded = NULL;
  REACH();
  *reader = (void*)&content;

  const lens_storage envelope = {
      .source = file, .length_bytes = sizeof content, .locate = storage_locate, .context = (void*)file};
  const lens_tensor encoded = {TENSOR("encoded", LENS_F32, four), .dtype_name = TEXT("HALVES"), .encoding = &halves};
  const lens_tensor computed = {sizeof computed, TENSOR("computed", LENS_F32, two), .read = tensor_read};
  TRY(file->slice(file, offsetof(File, compressed), sizeof content.compressed, &slice, error));
  TRY(slice->decode(slice, &codec, sizeof content.compressed, &decoded, error));
  const lens_storage stream = {.source = decoded, .length_bytes = decoded->size_bytes};

  TRY(add(catalog, (lens_tensor){TENSOR("strided", LENS_F32, matrix)}, (lens_storage){STORED(strided)}, &layout,
          error));
  TRY(add(catalog, (lens_tensor){TENSOR("located", LENS_F32, two)}, envelope, NULL, error));
  TRY(add(catalog, (lens_tensor){TENSOR("compressed", LENS_F32, two)}, stream, NULL, error));
  TRY(add(catalog, encoded, (lens_storage){STORED(encoded)}, NULL, error));
  TRY(add(catalog, (lens_tensor){TENSOR("codes", LENS_I8, four)}, (lens_storage){STORED(codes)}, NULL, error));
  TRY(catalog->add_tensor(catalog, &computed, error));
  return catalog->add_fact(catalog, TEXT("epoch"), TEXT("3"), error);
}

static void format_close(void* reader) { REACH(); }

const lens_format format = {sizeof format, 0, "frozen", "", format_probe, format_describe, format_close};

static lens_status weight_decode(void* context, const lens_parts* parts, uint64_t first, size_t count, float* out,
                                 const lens_sink* error) {
  int8_t codes[sizeof content.codes];
  REACH();
  TRY(parts->read(parts, 0, first, count, codes, error));
  for (size_t i = 0; i < count; ++i) out[i] = 2.0F * codes[i];
  return LENS_OK;
}

static lens_status scheme_recognise(const lens_survey* survey, void** decoders, const lens_sink* error) {
  REACH();
  const lens_weight_part codes = {sizeof codes, .tensor = survey->find(survey, TEXT("codes"))};
  if (codes.tensor == LENS_UNKNOWN || !survey->is_free(survey, codes.tensor)) return LENS_OK;
  const lens_weight_part* const parts[] = {&codes};
  const lens_weight weight = {.struct_size = sizeof weight,
                              .name = TEXT("quantized"),
                              .scheme = TEXT("doubled"),
                              .rank = 1,
                              .shape = survey->tensors[codes.tensor]->shape,
                              .parts = parts,
                              .part_count = 1,
                              .decode = weight_decode};
  *decoders = (void*)&content;
  return survey->add_weight(survey, &weight, error);
}

static void scheme_close(void* decoders) { REACH(); }

const lens_scheme scheme = {sizeof scheme, 0, "doubled", "", scheme_recognise, scheme_close};

static lens_status digest_create(void** state, const lens_sink* error) {
  REACH();
  *state = calloc(1, sizeof(size_t));
  return LENS_OK;
}

static lens_status digest_update(void* state, lens_str bytes, const lens_sink* error) {
  REACH();
  *(size_t*)state += bytes.size;
  return LENS_OK;
}

static lens_status digest_finish(void* state, const lens_sink* hex, const lens_sink* error) {
  char digits[65];
  REACH();
  hex->write(hex->context, (lens_str){digits, (size_t)snprintf(digits, sizeof digits, "%064zx", *(size_t*)state)});
  return LENS_OK;
}

static void digest_destroy(void* state) {
  REACH();
  free(state);
}

/* It gives the length. The host asks for no other id. */
const lens_digest digest = {sizeof digest, "sha256", digest_create, digest_update, digest_finish, digest_destroy};
