/* Analyzers measure; rules judge.
 *
 * The host cuts each tensor into slabs, and each slab into blocks, by its shape alone. Every worker thread has an
 * instance of the analyzer to itself, so an analyzer needs no threads, locks or I/O:
 *
 *   each slab         begin_slab -> update, per block in order -> end_slab     on one instance, never interleaved
 *   each tensor       merge, in slab order -> finish_tensor                    on any instance
 *   each checkpoint   export_tally on every instance -> import_tally, finish_checkpoint on a fresh one
 *
 * Tallies are plain bytes, so they can as well come from other processes. Which instance sees which tensor varies
 * from run to run, so the result must not depend on how tallies are split or ordered. */
#ifndef LENS_ABI_ANALYZER_H
#define LENS_ABI_ANALYZER_H

#include "base.h"
#include "config.h"
#include "tensors.h"
#include "transport.h"

#define LENS_EXT_ANALYZER "lens.analyzer/1"
/* A two-input analyzer has the same table. Its tensors and blocks are the base's, and their `other` fields give the
 * aligned counterparts, whatever the formats, dtypes and sharding. It has no tally and no `finish_checkpoint`. It runs
 * when a command asks for it, and beside that one if a config lists it under `analyzers:`. */
#define LENS_EXT_PAIR "lens.pair/1"
/* A whole-tensor analyzer has the same table too, with `measure` in place of the functions for slabs and tallies. It
 * runs after the pass and before any `finish_checkpoint`, and what it asks for is read a second time. */
#define LENS_EXT_WHOLE "lens.whole/1"

#define LENS_MAX_BLOCK_ELEMENTS 65536u
#define LENS_MAX_SLAB_ELEMENTS 2097152u

enum { LENS_OPTION_NUMBER = 1, LENS_OPTION_BOOLEAN = 2, LENS_OPTION_TEXT = 3 };

typedef struct lens_option_info {
  uint32_t struct_size;
  uint32_t type; /* LENS_OPTION_... The host validates values, and spells booleans "true" and "false". */
  const char* name;
  const char* default_value;
  const char* description;
} lens_option_info;

enum {
  LENS_METRIC_COUNT = 1u << 0,    /* a whole number */
  LENS_METRIC_INDEX = 1u << 1,    /* the row-major index of an element; rules locate their findings with it */
  LENS_METRIC_HEADLINE = 1u << 2, /* gets a column in the terminal's tables */
  LENS_METRIC_SUMMARY = 1u << 3,  /* describes a group of tensors, not one */
  /* `finish_checkpoint` derives it from other metrics, and perhaps from the tensor's class and peers. So manifests
   * leave it out, and a tied tensor keeps the value that is set for it. Any other metric is that of its original. */
  LENS_METRIC_DERIVED = 1u << 4
};

typedef struct lens_metric_info {
  uint32_t struct_size;
  uint32_t flags;   /* LENS_METRIC_... */
  const char* name; /* [a-z][a-z0-9_]* */
  const char* description;
} lens_metric_info;

/* Consecutive elements in row-major order: whole rows of the last axis, or a part of one row that is longer than a
 * block. Read-only, never empty, and valid only during `update`. */
typedef struct lens_block {
  uint32_t struct_size;
  void* host_data;
  const lens_tensor_info* tensor;
  uint64_t first_element;
  size_t count;
  const void* data; /* of `tensor->dtype`, aligned to the size of an element */
  /* The values, converted once for all analyzers. A complex number gives its modulus. */
  const float* (*as_f32)(const struct lens_block* self);
  const double* (*as_f64)(const struct lens_block* self);
  const struct lens_block* other; /* for a two-input analyzer */
  /* What `compute` gives for this block. It is seldom called again for a name that any analyzer has asked for, so a
   * name, such as "my-team.row-sum/1", must mean the same to all. The host keeps the pointer: use a literal. NULL
   * in the test harness. */
  uint64_t (*shared)(const struct lens_block* self, const char* name, uint64_t (*compute)(void* context),
                     void* context);
} lens_block;

enum { LENS_AXIS_LINEAR = 1, LENS_AXIS_LOG2 = 2 };

#define LENS_MAX_HISTOGRAM_BINS 4096u

/* Bin i holds what is at least `first + i * step`, and less than the next bin. On a LENS_AXIS_LOG2 axis, these edges
 * are exponents of two. */
typedef struct lens_histogram {
  uint32_t struct_size;
  uint32_t axis;  /* LENS_AXIS_... */
  lens_str title; /* what is counted, such as "Row norms" */
  double first;
  double step; /* above 0 */
  const uint64_t* counts;
  size_t bin_count; /* from 1 to LENS_MAX_HISTOGRAM_BINS */
  uint64_t below;   /* how many lie before the first bin */
  uint64_t above;   /* and after the last */
} lens_histogram;

/* Receives one tensor's metrics. Valid only during `finish_tensor` or `measure`. */
typedef struct lens_metric_sink {
  uint32_t struct_size;
  void* host_data;
  /* `metric` is a position in `lens_analyzer.metrics`. One that is never set, or is not finite, is undefined. */
  void (*set)(const struct lens_metric_sink* self, size_t metric, double value);
  /* For a two-input analyzer: what a number cannot hold, for the command that asked for it. */
  void (*set_detail)(const struct lens_metric_sink* self, lens_str bytes);
  /* A hash of the tensor's logical content, as text that starts with the name of its method and a colon. Reports show
   * it and manifests compare it, so a method never changes. The first analyzer to set one wins. */
  void (*set_hash)(const struct lens_metric_sink* self, lens_str text);
  /* Copies a histogram for the tensor's place on the HTML page. NULL when no output would show it, and for a two-input
   * or a whole-tensor analyzer. */
  void (*add_histogram)(const struct lens_metric_sink* self, const lens_histogram* histogram);
} lens_metric_sink;

enum { LENS_SCOPE_GLOBAL = 1, LENS_SCOPE_BUCKET = 2, LENS_SCOPE_COMPONENT = 3 };

/* A scanned checkpoint. Valid only during `finish_checkpoint`. Functions are [exclusive]. */
typedef struct lens_checkpoint {
  uint32_t struct_size;
  void* host_data;
  const lens_tensor_info* const* tensors; /* all of them, read or not */
  size_t tensor_count;

  /* Any analyzer's metric. NaN if it is undefined, or the tensor was not read. */
  double (*metric)(const struct lens_checkpoint* self, size_t tensor, lens_str name);
  void (*set_metric)(const struct lens_checkpoint* self, size_t tensor, size_t metric, double value);
  /* Sets a LENS_METRIC_SUMMARY metric. `group` names the bucket or component. */
  void (*set_summary)(const struct lens_checkpoint* self, uint32_t scope, lens_str group, size_t metric, double value);
  void (*add_finding)(const struct lens_checkpoint* self, const lens_finding* finding);
  /* The file and byte offset of an element. Returns 0 if it has no file; the offset is LENS_UNKNOWN in compressed
   * data. `file` lives as long as the checkpoint is open. */
  int (*locate)(const struct lens_checkpoint* self, size_t tensor, uint64_t element, lens_str* file,
                uint64_t* offset_bytes);
  /* Metadata, such as "config.num_hidden_layers". Returns 0 past the last. `json` is one JSON value. */
  int (*fact)(const struct lens_checkpoint* self, size_t index, lens_str* key, lens_str* json);
  /* Quantized weights are numbered after the stored tensors. Leaves `out` as it is past the last of them. */
  void (*member)(const struct lens_checkpoint* self, size_t tensor, lens_member* out);
  /* Leaves `out` as it is past the last. */
  void (*document)(const struct lens_checkpoint* self, size_t index, lens_document* out);
  /* For the report's coverage: what of a document's `file` was held against the tensors, or what was not. */
  void (*add_coverage)(const struct lens_checkpoint* self, lens_str file, int is_checked, lens_str what);
  /* Something that the user asked for cannot be checked. The rest goes on, and the exit code is 2. */
  void (*add_unchecked)(const struct lens_checkpoint* self, lens_str message);
  /* The checkpoint that --base names, or NULL. Only its headers were read, and what is added to it is dropped. */
  const struct lens_checkpoint* base;
  lens_str name; /* of the target, safe to print */
  /* Gives the paths in its inventory, sorted. A folder that was not entered stands for all that is in it. */
  void (*files)(const struct lens_checkpoint* self, const lens_entry_sink* entries);
  /* For later analyzers, rules and commands. */
  void (*add_document)(const struct lens_checkpoint* self, const lens_document* document);
  /* Runs `job` for 0..count, on the host's threads if there are many tensors. Jobs may call this, `set_metric` and
   * the functions that change nothing, but none may read a metric that another sets, of whichever tensor. Returns the
   * failure of the lowest index. */
  lens_status (*for_each)(const struct lens_checkpoint* self, size_t count,
                          lens_status (*job)(void* context, size_t index, const lens_sink* error), void* context,
                          const lens_sink* error);
} lens_checkpoint;

enum {
  LENS_ANALYZER_HASHES = 1u << 0,     /* it calls `set_hash` for every tensor, so a run with a manifest enables it */
  LENS_ANALYZER_TAKES_BASE = 1u << 1, /* it reads `lens_checkpoint.base`, so a run with --base enables it */
  /* Beside the stored tensors it measures each quantized weight, as its decoded values, and finds those at the end of
   * `lens_checkpoint.tensors`. */
  LENS_ANALYZER_TAKES_DECODED = 1u << 2
};

/* Functions are [exclusive] per instance and per state, and mandatory unless marked. Any failure ends the run. */
typedef struct lens_analyzer {
  uint32_t struct_size;
  const char* id; /* its key under `analyzers:` in a config */
  const char* description;
  const lens_option_info* const* options;
  size_t option_count;
  const lens_metric_info* const* metrics;
  size_t metric_count;
  /* Optional. A config with only `rules:`, which apply whenever this analyzer runs. Users' configs merge over it. */
  const char* rules_yaml;

  /* [concurrent] `options` has every declared option, and outlives the instance. */
  lens_status (*create)(const lens_options* options, void** instance, const lens_sink* error);
  void (*destroy)(void* instance);

  /* Leave `*state` NULL, for all of its slabs alike, to pass over a tensor. An empty tensor has one empty slab. */
  lens_status (*begin_slab)(void* instance, const lens_tensor_info* tensor, void** state, const lens_sink* error);
  lens_status (*update)(void* instance, void* state, const lens_block* block, const lens_sink* error);
  /* Optional. Moves what was gathered in the instance's scratch space to the state. Also called after a failed read,
   * whose state is then destroyed unused. */
  lens_status (*end_slab)(void* instance, void* state, const lens_tensor_info* tensor, const lens_sink* error);
  /* `next` follows directly on everything in `state`. */
  lens_status (*merge)(void* instance, void* state, const void* next, const lens_sink* error);
  lens_status (*finish_tensor)(void* instance, void* state, const lens_tensor_info* tensor,
                               const lens_metric_sink* metrics, const lens_sink* error);
  /* [concurrent] */
  void (*destroy_state)(void* state);

  /* Optional, as a pair: what an instance has learned across tensors. */
  lens_status (*export_tally)(void* instance, const lens_sink* tally, const lens_sink* error);
  lens_status (*import_tally)(void* instance, lens_str tally, const lens_sink* error);
  /* Optional. Also called when no weights were read. */
  lens_status (*finish_checkpoint)(void* instance, const lens_checkpoint* checkpoint, const lens_sink* error);

  /* What it reads of other plugins, as names separated by spaces, or NULL. Its `finish_checkpoint` runs after that of
   * each analyzer whose metrics it names. A needed metric or a tag that no plugin declares is an error. */
  const char* needs; /* metrics whose analyzers the host enables for it */
  const char* uses;  /* metrics that it can do without */
  const char* tags;
  uint32_t flags; /* LENS_ANALYZER_... */

  /* Optional, as a pair: a top-level key of the config, for tables that options cannot hold. `configure` is called once
   * for each config file that has it, the extended ones first, on the instance that is to finish a checkpoint. The host
   * has tried that on another instance before anything is read. */
  const char* section;
  lens_status (*configure)(void* instance, const lens_config_reader* reader, const lens_node* section,
                           const lens_sink* error);

  /* For LENS_EXT_WHOLE alone. `measure` is called once for each selected tensor whose name fits one of the globs, in
   * the order of the files, on one instance for each checkpoint and rank. A quantized weight stands for its parts,
   * unless only a part fits. Its failure makes this checkpoint incomplete, and so does a failed `read`, whatever it
   * returns then, unless the cause is damage that has a finding already. */
  const char* const* match;
  size_t match_count;
  lens_status (*measure)(void* instance, const lens_tensors* checkpoint, size_t tensor, const lens_metric_sink* metrics,
                         const lens_sink* error);
  void* instance; /* if it is not NULL, it is the only one, and `create` and `destroy` are not used */
} lens_analyzer;

#endif
