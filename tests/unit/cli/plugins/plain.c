/* An analyzer in plain C that adds up a tensor's values. Macros turn it into the odd plugins that tests need. */
#include <stdio.h>
#include <stdlib.h>

#include <lens/plugin.h>

#ifndef ABI_VERSION
#define ABI_VERSION LENS_ABI_VERSION
#endif
#ifndef PLUGIN_ID
#define PLUGIN_ID "plain"
#endif

static lens_status create(const lens_options* options, void** instance, const lens_sink* error) {
  *instance = NULL;
  return LENS_OK;
}

static lens_status begin_slab(void* instance, const lens_tensor_info* tensor, void** state, const lens_sink* error) {
#ifdef PAUSE
  /* Holds the scan until standard input is closed, so that a test can act in the middle of it. */
  if (!feof(stdin)) fputs("paused\n", stderr);
  while (getchar() != EOF) continue;
#endif
  *state = calloc(1, sizeof(double));
  return *state != NULL ? LENS_OK : LENS_FAILED;
}

static lens_status update(void* instance, void* state, const lens_block* block, const lens_sink* error) {
  const double* values = block->as_f64(block);
  for (size_t i = 0; i < block->count; ++i) *(double*)state += values[i];
  return LENS_OK;
}

static lens_status merge(void* instance, void* state, const void* next, const lens_sink* error) {
  *(double*)state += *(const double*)next;
  return LENS_OK;
}

static lens_status finish(void* instance, void* state, const lens_tensor_info* tensor, const lens_metric_sink* metrics,
                          const lens_sink* error) {
  metrics->set(metrics, 0, *(double*)state);
#ifdef HISTOGRAM_STEP
  const uint64_t counts[] = {3, 4};
  const lens_histogram bins = {sizeof bins, LENS_AXIS_LINEAR, {"<Mine>", 6}, 1, HISTOGRAM_STEP, counts, 2, 0, 0};
  if (metrics->add_histogram != NULL) metrics->add_histogram(metrics, &bins);
#endif
  return LENS_OK;
}

static const lens_metric_info total = {sizeof total, 0, "total", "The sum of the values"};
static const lens_metric_info* const metrics[] = {&total};

/* Without the optional fields at the end, as if it had been built against an older SDK. */
static const lens_analyzer analyzer = {.struct_size = offsetof(lens_analyzer, export_tally),
                                       .id = "plain",
                                       .description = "Adds up values",
                                       .metrics = metrics,
                                       .metric_count = 1,
                                       .create = create,
                                       .destroy = free,
                                       .begin_slab = begin_slab,
                                       .update = update,
                                       .merge = merge,
                                       .finish_tensor = finish,
                                       .destroy_state = free};

const lens_plugin* lens_plugin_entry(const lens_host* host) {
  static const lens_extension extensions[] = {{LENS_EXT_ANALYZER, &analyzer}, {"lens.future/9", &analyzer}};
  static const lens_plugin plugin = {ABI_VERSION, sizeof plugin, PLUGIN_ID, "1", "Written in C", extensions, 2};
  return &plugin;
}
