/* Measures how many mantissa bits an F32 tensor uses. Master weights that use 7 or 10 have been through BF16 or F16. */
#include <stdlib.h>
#include <string.h>

#include <lens/plugin.h>

enum { MANTISSA_BITS = 23 };

typedef struct State {
  uint32_t bits_seen; /* the union of all bit patterns */
} State;

/* It has no options and needs no scratch space, so it has no instance. */
static lens_status create(const lens_options* options, void** instance, const lens_sink* error) {
  (void)options, (void)error;
  *instance = NULL;
  return LENS_OK;
}

static lens_status begin_slab(void* instance, const lens_tensor_info* tensor, void** state, const lens_sink* error) {
  static const char message[] = "out of memory";
  (void)instance;
  if (tensor->dtype != LENS_F32) return LENS_OK; /* Without a state, the tensor is passed over. */
  *state = calloc(1, sizeof(State));
  if (*state != NULL) return LENS_OK;
  error->write(error->context, (lens_str){message, sizeof message - 1});
  return LENS_FAILED;
}

static lens_status update(void* instance, void* state, const lens_block* block, const lens_sink* error) {
  const float* values = block->data;
  uint32_t seen = 0;
  (void)instance, (void)error;
  for (size_t i = 0; i < block->count; ++i) {
    uint32_t bits;
    memcpy(&bits, &values[i], sizeof bits);
    seen |= bits;
  }
  ((State*)state)->bits_seen |= seen;
  return LENS_OK;
}

static lens_status merge(void* instance, void* state, const void* next, const lens_sink* error) {
  (void)instance, (void)error;
  ((State*)state)->bits_seen |= ((const State*)next)->bits_seen;
  return LENS_OK;
}

static lens_status finish(void* instance, void* state, const lens_tensor_info* tensor, const lens_metric_sink* metrics,
                          const lens_sink* error) {
  int used = MANTISSA_BITS;
  (void)instance, (void)error;
  for (uint32_t bits = ((State*)state)->bits_seen; used > 0 && (bits & 1) == 0; bits >>= 1) --used;
  if (tensor->element_count > 0) metrics->set(metrics, 0, used); /* 0 is its place in the list below */
  return LENS_OK;
}

static const lens_metric_info mantissa_bits = {sizeof mantissa_bits, LENS_METRIC_COUNT, "mantissa_bits",
                                               "How many of the 23 mantissa bits an F32 tensor uses"};
static const lens_metric_info* const declared_metrics[] = {&mantissa_bits};

static const lens_analyzer analyzer = {.struct_size = sizeof analyzer,
                                       .id = "lost-precision",
                                       .description = "Finds F32 tensors that hold only 16-bit values",
                                       .metrics = declared_metrics,
                                       .metric_count = 1,
                                       .create = create,
                                       .destroy = free,
                                       .begin_slab = begin_slab,
                                       .update = update,
                                       .merge = merge,
                                       .finish_tensor = finish,
                                       .destroy_state = free};

const lens_plugin* lens_plugin_entry(const lens_host* host) {
  static const lens_extension extensions[] = {{LENS_EXT_ANALYZER, &analyzer}};
  static const lens_plugin plugin = {.abi_version = LENS_ABI_VERSION,
                                     .struct_size = sizeof plugin,
                                     .id = "lost-precision",
                                     .version = "1.0",
                                     .description = "An example in plain C",
                                     .extensions = extensions,
                                     .extension_count = 1};
  (void)host;
  return &plugin;
}
