/* A command plugin adds `lens NAME`. It decides what to open and what to compare; the host does the reading, applies
 * the config's rules, and owns the report, its outputs and the exit code. Everything here is [setup]. */
#ifndef LENS_ABI_COMMAND_H
#define LENS_ABI_COMMAND_H

#include "analyzer.h"
#include "base.h"
#include "config.h"
#include "file_type.h"
#include "render.h"
#include "transport.h"

#define LENS_EXT_COMMAND "lens.command/1"

/* Element (i0, i1, ...) of a view is element offset + sum(ik * stride_k) of its parent in row-major order. */
typedef struct lens_view {
  uint32_t struct_size;
  uint32_t rank;
  uint64_t parent; /* a tensor, or another view */
  uint64_t offset_elements;
  const uint64_t* shape;
  const uint64_t* stride_elements; /* NULL for row-major */
} lens_view;

typedef struct lens_pair {
  uint32_t struct_size;
  lens_str name; /* for rules and findings */
  /* Tensors or views of the same shape. If one is LENS_UNKNOWN, the other is read once and stands on both sides. */
  uint64_t base;
  uint64_t other;
  lens_str argument; /* for the analyzer */
} lens_pair;

enum {
  /* Also puts all selected tensors of that side through the config's analyzers, in the same pass. */
  LENS_COMPARE_ANALYZE_BASE = 1u << 0,
  LENS_COMPARE_ANALYZE_OTHER = 1u << 1,
  /* Its pairs will be judged, so the two-input analyzers that the config lists run too. */
  LENS_COMPARE_FOR_RULES = 1u << 2
};

/* The results for a list of pairs. Lives until one of its inputs is released, even after they are concluded. */
typedef struct lens_comparison {
  uint32_t struct_size;
  void* host_data;
  /* 0 if a side could not be read, which the host reports, or under --headers-only. */
  int (*was_compared)(const struct lens_comparison* self, size_t pair);
  /* NaN if it is undefined. */
  double (*metric)(const struct lens_comparison* self, size_t pair, lens_str name);
  /* What the analyzer that was asked for gave to `set_detail`. */
  lens_str (*detail)(const struct lens_comparison* self, size_t pair);
  /* Sets one of the command's own metrics. */
  lens_status (*set_metric)(const struct lens_comparison* self, size_t pair, lens_str name, double value,
                            const lens_sink* error);
  /* Its `element` is an index into the pair that its first tensor names. */
  lens_status (*add_finding)(const struct lens_comparison* self, const lens_finding* finding, const lens_sink* error);
  /* At most once. Applies the rules that use this comparison's metrics, and reports their findings and the added ones
   * against the other checkpoint, or against the base if their `file` is its name. */
  lens_status (*judge)(const struct lens_comparison* self, const lens_sink* error);
  /* After `judge`: whether a finding of this rule lists the pair. */
  int (*is_reported)(const struct lens_comparison* self, size_t pair, lens_str rule);
} lens_comparison;

/* What an input counts for. */
enum {
  LENS_INPUT_JUDGED = 0,
  LENS_INPUT_SET_ASIDE = 1, /* it is in the report, but neither its findings nor its failures decide the verdict */
  LENS_INPUT_DROPPED = 2    /* it is not in the report */
};

enum { LENS_VERDICT_PASS = 0, LENS_VERDICT_FAIL = 1, LENS_VERDICT_INCOMPLETE = 2 };

/* Allocated by the command, with its size; filled by `lens_input.settle`. The texts live as long as the input. */
typedef struct lens_verdict {
  uint32_t struct_size;
  uint32_t verdict;       /* LENS_VERDICT_... */
  uint32_t exit_code;     /* that it would give the run */
  lens_status failure;    /* of the first thing that could not be checked, or LENS_OK */
  lens_str summary;       /* "no findings in 39 tensors, proven by checksums" */
  lens_str findings_json; /* an array, as in the report, on one line */
} lens_verdict;

/* An opened checkpoint, which is part of the report. Lives as long as the session, unless it is released. */
typedef struct lens_input {
  uint32_t struct_size;
  void* host_data;
  lens_str name; /* safe to print */
  lens_str format;
  uint64_t size_bytes;
  size_t tensor_count; /* quantized weights included; views are numbered after these */

  void (*member)(const struct lens_input* self, size_t tensor, lens_member* out);
  /* Returns 0 past the last. `json` is one JSON value. */
  int (*fact)(const struct lens_input* self, size_t index, lens_str* key, lens_str* json);
  /* At first a tensor is selected if it is included and not excluded, and comparing one selects it. A selected tensor
   * that cannot be decoded makes the exit code 2. */
  void (*select)(const struct lens_input* self, size_t tensor, int selected);
  lens_status (*add_view)(const struct lens_input* self, const lens_view* view, uint64_t* index,
                          const lens_sink* error);
  /* Puts its selected tensors through the config's analyzers. */
  lens_status (*analyze)(const struct lens_input* self, const lens_sink* error);
  /* Judges it and closes its files. The host does this for any that are still open when `run` returns. */
  lens_status (*conclude)(const struct lens_input* self, const lens_sink* error);
  /* Of severity error, once it is concluded. What could not be checked is not among them. */
  size_t (*error_count)(const struct lens_input* self);
  /* Whether nothing selected was left unchecked for a reason other than damage. */
  int (*is_fully_checked)(const struct lens_input* self);
  /* Leaves `out` as it is past the last, and once the checkpoint is concluded. */
  void (*document)(const struct lens_input* self, size_t index, lens_document* out);
  /* In place of `analyze`: runs the analyzers as --headers-only does. */
  lens_status (*analyze_headers)(const struct lens_input* self, const lens_sink* error);
  /* Once it is concluded, and until `run` returns. Returns 0 past the last. `fails` is whether it is an error, or a
   * warning under --fail-on warning. */
  int (*finding)(const struct lens_input* self, size_t index, lens_str* rule, lens_str* message, lens_str* file,
                 int* fails);
  void (*set_role)(const struct lens_input* self, uint32_t role); /* LENS_INPUT_... */

  /* Before it is concluded. */
  lens_status (*add_finding)(const struct lens_input* self, const lens_finding* finding, const lens_sink* error);
  /* Concludes it, and gives it a verdict of its own, as `analyze` gives each target. That takes in the comparisons
   * that were judged so far, and `finding` then lists theirs too. It may be called again. */
  lens_status (*settle)(const struct lens_input* self, lens_verdict* out, const lens_sink* error);
  /* After `settle`, under the flag "seal": writes its seal if it has passed, and gives the path if it did. If that
   * fails, the checkpoint becomes incomplete. */
  lens_status (*seal)(const struct lens_input* self, const lens_sink* path, const lens_sink* error);

  /* These two before it is concluded. What `*out` reads is held against the format's checksums, where those cover
   * little else, and is no part of the report. */
  lens_status (*tensors)(const struct lens_input* self, const lens_tensors** out, const lens_sink* error);
  /* Writes each reason for which tensors may be lost or not listed, with one call for each. */
  lens_status (*losses)(const struct lens_input* self, const lens_sink* reasons, const lens_sink* error);
} lens_input;

/* Lives until the command is destroyed. */
typedef struct lens_session {
  uint32_t struct_size;
  void* host_data;
  const lens_str* operands; /* or the config's `inputs`, if the command line has none */
  size_t operand_count;
  /* The command's own flags, and "headers-only", "tensors", "verbose" and "seal". A number has been checked to be
   * finite and not negative. Text that is given several times is joined by commas. */
  const lens_options* flags;

  lens_status (*open)(const struct lens_session* self, lens_str address, const lens_input** out,
                      const lens_sink* error);
  /* The entries of a folder, as addresses, sorted. LENS_UNSUPPORTED if it is a file or cannot be listed. */
  lens_status (*list)(const struct lens_session* self, lens_str address, const lens_entry_sink* entries,
                      const lens_sink* error);
  /* Streams the pairs through a two-input analyzer on all workers. Damage becomes findings of the checkpoints. */
  lens_status (*compare)(const struct lens_session* self, const lens_input* base, const lens_input* other,
                         lens_str analyzer, const lens_pair* const* pairs, size_t count, uint32_t flags,
                         const lens_comparison** out, const lens_sink* error);
  /* Records that something could not be checked, which decides the exit code, and lets the command go on. */
  void (*add_failure)(const struct lens_session* self, lens_status status, lens_str message);
  /* Whether a tensor's name matches a glob. */
  int (*matches)(const struct lens_session* self, lens_str glob, lens_str name);

  const lens_file_type* const* file_types; /* of all formats */
  size_t file_type_count;

  /* The start of a file, such as one that names a run's newest save. */
  lens_status (*read)(const struct lens_session* self, lens_str address, size_t length_bytes, const lens_sink* bytes,
                      const lens_sink* error);
  /* Makes the verdict FAIL and the exit code at least 1, whatever the findings and --fail-on. */
  void (*fail)(const struct lens_session* self);

  /* As `list`, with sizes and versions, and as the folder is now. */
  lens_status (*list_anew)(const struct lens_session* self, lens_str address, const lens_listing_sink* entries,
                           const lens_sink* error);
  /* Closes and frees an input and all its comparisons, and takes it out of the report. */
  void (*release)(const struct lens_session* self, const lens_input* input);
  /* With LENS_COMMAND_LIVE: prints one line at once. */
  lens_status (*print)(const struct lens_session* self, const lens_span* spans, size_t count, const lens_sink* error);
} lens_session;

enum {
  LENS_COMMAND_READS_NO_WEIGHTS = 1u << 0, /* as if --headers-only were always given */
  /* It goes on until it is stopped, and owns standard output: the text report goes to standard error. If `run`
   * succeeds after a cancellation, that was its regular end. It does not run under MPI. */
  LENS_COMMAND_LIVE = 1u << 1,
  LENS_COMMAND_SEALS = 1u << 2,   /* it has the host's flag --seal, and calls `lens_input.seal` */
  LENS_COMMAND_UNLISTED = 1u << 3 /* it is for programs, so help and completion leave it out */
};

/* Functions are mandatory unless marked. A mistake of the user's is LENS_UNSUPPORTED. */
typedef struct lens_command {
  uint32_t struct_size;
  uint32_t flags;       /* LENS_COMMAND_... */
  const char* id;       /* the word after `lens`, and its section in a config */
  const char* operands; /* as the usage line shows them */
  const char* summary;
  const char* examples; /* lines that start with two spaces */
  /* Its flags, beside the common ones. `default_value` is what the help calls a flag's value, such as "X". */
  const lens_option_info* const* options;
  size_t option_count;
  /* Those that it sets on the pairs of a comparison, for rules to use. */
  const lens_metric_info* const* metrics;
  size_t metric_count;
  /* Optional. A config with only `rules:`, which every config inherits. */
  const char* rules_yaml;

  lens_status (*create)(void** command, const lens_sink* error);
  void (*destroy)(void* command);
  /* Optional. Once for each config file with its section, the extended ones first. Any command checks it so. */
  lens_status (*configure)(void* command, const lens_config_reader* reader, const lens_node* section,
                           const lens_sink* error);
  lens_status (*run)(void* command, const lens_session* session, const lens_sink* error);

  /* The rest follows a `run` that succeeded. The verdict comes after PASS or FAIL; if it is empty, a pass shows none.
   */
  lens_status (*write_verdict)(void* command, const lens_sink* text, const lens_sink* error);
  /* What follows the findings. */
  lens_status (*write_text)(void* command, const lens_screen* screen, const lens_sink* error);
  /* Keys and values for the report's top-level object. */
  lens_status (*write_json)(void* command, const lens_json* json, const lens_sink* error);
  /* The rows for --csv, as arrays of scalars, the titles first. */
  lens_status (*write_table)(void* command, const lens_json* rows, const lens_sink* error);
  /* Optional. One line for scripts. It is all that goes to standard output, and only if the verdict is PASS. The text
   * report then goes to standard error. */
  lens_status (*write_answer)(void* command, const lens_sink* line, const lens_sink* error);

  /* Optional. An analyzer's section, which `configure` gets in place of the command's own. Of several, separated by
   * spaces and perhaps with its own among them, it gets each as the only key of a map. */
  const char* section;
} lens_command;

#endif
