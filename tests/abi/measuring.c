/* A classifier, an analyzer with every optional function, and a two-input analyzer. */
#include "frozen.h"

static lens_status classifier_classify(const lens_tensor_info* const* tensors, size_t count,
                                       const lens_class_sink* results, const lens_sink* error) {
  const lens_class router = {sizeof router, TEXT("kernel"), TEXT("router"), TEXT("gate"), TEXT("marked"), 7};
  REACH();
  for (size_t i = 0; i < count; ++i) {
    if (equals(tensors[i]->name, "strided")) results->set(results->context, i, &router);
  }
  return LENS_OK;
}

const lens_classifier classifier = {sizeof classifier, classifier_classify};

typedef struct Instance {
  double scale, total;
} Instance;

enum { MOMENT, TOTAL };

static lens_status analyzer_create(const lens_options* options, void** instance, const lens_sink* error) {
  lens_str scale;
  REACH();
  Instance* self = *instance = calloc(1, sizeof(Instance));
  self->scale = options->get(options, TEXT("scale"), &scale) ? scale.data[0] - '0' : 1;
  return LENS_OK;
}

static void analyzer_destroy(void* instance) {
  REACH();
  free(instance);
}

static lens_status analyzer_begin_slab(void* instance, const lens_tensor_info* tensor, void** state,
                                       const lens_sink* error) {
  REACH();
  *state = calloc(1, sizeof(double));
  return LENS_OK;
}

/* Each value is weighted by its place, so that the order of the elements shows. */
static lens_status analyzer_update(void* instance, void* state, const lens_block* block, const lens_sink* error) {
  const double* values = block->as_f64(block);
  REACH();
  for (size_t i = 0; i < block->count; ++i) *(double*)state += values[i] * (double)(block->first_element + i + 1);
  return LENS_OK;
}

static lens_status analyzer_end_slab(void* instance, void* state, const lens_tensor_info* tensor,
                                     const lens_sink* error) {
  REACH();
  *(double*)state *= ((Instance*)instance)->scale;
  return LENS_OK;
}

static lens_status analyzer_merge(void* instance, void* state, const void* next, const lens_sink* error) {
  REACH();
  *(double*)state += *(const double*)next;
  return LENS_OK;
}

static lens_status analyzer_finish_tensor(void* instance, void* state, const lens_tensor_info* tensor,
                                          const lens_metric_sink* metrics, const lens_sink* error) {
  REACH();
  metrics->set(metrics, MOMENT, *(double*)state);
  ((Instance*)instance)->total += *(double*)state;
  return LENS_OK;
}

static void analyzer_destroy_state(void* state) {
  REACH();
  free(state);
}

static lens_status analyzer_export_tally(void* instance, const lens_sink* tally, const lens_sink* error) {
  REACH();
  tally->write(tally->context, (lens_str){(const char*)&((Instance*)instance)->total, sizeof(double)});
  return LENS_OK;
}

static lens_status analyzer_import_tally(void* instance, lens_str tally, const lens_sink* error) {
  double total;
  REACH();
  memcpy(&total, tally.data, sizeof total);
  ((Instance*)instance)->total += total;
  return LENS_OK;
}

static lens_status analyzer_finish_checkpoint(void* instance, const lens_checkpoint* checkpoint,
                                              const lens_sink* error) {
  REACH();
  checkpoint->set_summary(checkpoint, LENS_SCOPE_GLOBAL, TEXT(""), TOTAL, ((Instance*)instance)->total);
  for (size_t i = 0; i < checkpoint->tensor_count; ++i) {
    const lens_tensor_info* tensor = checkpoint->tensors[i];
    if (!equals(tensor->tags, "marked") || tensor->layer != 7) continue;
    if (checkpoint->metric(checkpoint, i, TEXT("max")) != 6) continue;
    lens_finding finding = {sizeof finding,
                            TEXT("marked"),
                            tensor->role,
                            TEXT("Look at it."),
                            &tensor->name,
                            1,
                            .length_bytes = sizeof(float),
                            .element = 1};
    checkpoint->locate(checkpoint, i, finding.element, &finding.file, &finding.offset_bytes);
    checkpoint->add_finding(checkpoint, &finding);
  }
  return LENS_OK;
}

static const lens_option_info scale = {sizeof scale, LENS_OPTION_NUMBER, "scale", "1", "One digit"};
static const lens_option_info* const options[] = {&scale};
static const lens_metric_info moment = {sizeof moment, 0, "moment", ""};
static const lens_metric_info total = {sizeof total, LENS_METRIC_SUMMARY, "total_moment", ""};
static const lens_metric_info* const metrics[] = {[MOMENT] = &moment, [TOTAL] = &total};

const lens_analyzer analyzer = {
    .struct_size = sizeof analyzer,
    .id = "moment",
    .description = "",
    .options = options,
    .option_count = 1,
    .metrics = metrics,
    .metric_count = 2,
    .rules_yaml = "rules: {heavy: {when: moment > 150, severity: warning}, marked: {reported: true, severity: info}}",
    .create = analyzer_create,
    .destroy = analyzer_destroy,
    .begin_slab = analyzer_begin_slab,
    .update = analyzer_update,
    .end_slab = analyzer_end_slab,
    .merge = analyzer_merge,
    .finish_tensor = analyzer_finish_tensor,
    .destroy_state = analyzer_destroy_state,
    .export_tally = analyzer_export_tally,
    .import_tally = analyzer_import_tally,
    .finish_checkpoint = analyzer_finish_checkpoint};

static lens_status pair_update(void* instance, void* state, const lens_block* block, const lens_sink* error) {
  const float *base = block->as_f32(block), *other = block->other->as_f32(block->other);
  REACH();
  for (size_t i = 0; i < block->count; ++i) *(double*)state += base[i] * other[i];
  return LENS_OK;
}

static lens_status pair_finish_tensor(void* instance, void* state, const lens_tensor_info* tensor,
                                      const lens_metric_sink* sink, const lens_sink* error) {
  REACH();
  sink->set(sink, 0, *(double*)state);
  sink->set_detail(sink, tensor->argument);
  return LENS_OK;
}

static const lens_metric_info dot = {sizeof dot, 0, "dot", ""};
static const lens_metric_info* const pair_metrics[] = {&dot};

const lens_analyzer pair_analyzer = {.struct_size = sizeof pair_analyzer,
                                     .id = "dot",
                                     .description = "",
                                     .metrics = pair_metrics,
                                     .metric_count = 1,
                                     .create = analyzer_create,
                                     .destroy = free,
                                     .begin_slab = analyzer_begin_slab,
                                     .update = pair_update,
                                     .merge = analyzer_merge,
                                     .finish_tensor = pair_finish_tensor,
                                     .destroy_state = free};
