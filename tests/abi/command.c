/* `lens dot TARGET` multiplies the quantized weight by the start of the first tensor. The entry point is here too. */
#include "frozen.h"

typedef struct Command {
  double factor, dot;
  lens_str detail;
} Command;

static lens_status command_create(void** command, const lens_sink* error) {
  REACH();
  *command = calloc(1, sizeof(Command));
  return LENS_OK;
}

static void command_destroy(void* command) {
  REACH();
  free(command);
}

static lens_status command_configure(void* command, const lens_config_reader* reader, const lens_node* section,
                                     const lens_sink* error) {
  const lens_node* factor = NULL;
  REACH();
  TRY(reader->allow_keys(section, TEXT("factor"), error));
  TRY(reader->find(section, TEXT("factor"), 1, &factor, error));
  return reader->number(factor, &((Command*)command)->factor, error);
}

static lens_status command_run(void* command, const lens_session* session, const lens_sink* error) {
  Command* self = command;
  const lens_input* input = NULL;
  const lens_comparison* comparison = NULL;
  lens_member weight = {.struct_size = sizeof weight};
  REACH();
  TRY(session->open(session, session->operands[0], &input, error));
  lens_pair pair = {sizeof pair, TEXT("pair"), .base = input->tensor_count - 1};
  const lens_pair* const pairs[] = {&pair};
  input->member(input, pair.base, &weight);
  pair.argument = weight.scheme;
  const lens_view start = {sizeof start, 1, .parent = 0, .shape = weight.info->shape};
  TRY(input->add_view(input, &start, &pair.other, error));
  TRY(session->compare(session, input, input, TEXT("dot"), pairs, 1, 0, &comparison, error));
  self->dot = self->factor * comparison->metric(comparison, 0, TEXT("dot"));
  self->detail = comparison->detail(comparison, 0);
  return input->conclude(input, error);
}

static lens_status command_write_verdict(void* command, const lens_sink* text, const lens_sink* error) {
  REACH();
  text->write(text->context, TEXT("multiplied"));
  return LENS_OK;
}

static lens_status command_write_text(void* command, const lens_screen* screen, const lens_sink* error) {
  const lens_span cells[] = {{TEXT("scheme"), LENS_BOLD}, {((Command*)command)->detail, LENS_PLAIN}};
  REACH();
  screen->add_row(screen, cells, 2);
  screen->end_table(screen, TEXT("l"));
  return LENS_OK;
}

static lens_status command_write_json(void* command, const lens_json* json, const lens_sink* error) {
  REACH();
  json->key(json, TEXT("dot"));
  json->number(json, ((Command*)command)->dot);
  return LENS_OK;
}

static lens_status command_write_table(void* command, const lens_json* rows, const lens_sink* error) {
  REACH();
  rows->begin(rows, 1, 1);
  rows->text(rows, ((Command*)command)->detail);
  rows->literal(rows, TEXT("4"));
  rows->end(rows);
  return LENS_OK;
}

static const lens_command command = {.struct_size = sizeof command,
                                     .id = "dot",
                                     .operands = "TARGET",
                                     .summary = "",
                                     .examples = "",
                                     .create = command_create,
                                     .destroy = command_destroy,
                                     .configure = command_configure,
                                     .run = command_run,
                                     .write_verdict = command_write_verdict,
                                     .write_text = command_write_text,
                                     .write_json = command_write_json,
                                     .write_table = command_write_table};

const lens_plugin* lens_plugin_entry(const lens_host* host) {
  static const lens_extension extensions[] = {
      {LENS_EXT_TRANSPORT, &transport}, {LENS_EXT_FORMAT, &format},         {LENS_EXT_SCHEME, &scheme},
      {LENS_EXT_DIGEST, &digest},       {LENS_EXT_CLASSIFIER, &classifier}, {LENS_EXT_ANALYZER, &analyzer},
      {LENS_EXT_PAIR, &pair_analyzer},  {LENS_EXT_COMMAND, &command},       {"from.the-future/9", &command}};
  static lens_plugin plugin = {
      LENS_ABI_VERSION, sizeof plugin, "frozen", "1", "", extensions, sizeof extensions / sizeof *extensions};
  REACH();
  if (getenv("PLUGIN_ABI") != NULL) plugin.abi_version = (uint32_t)atoi(getenv("PLUGIN_ABI"));
  return host->abi_version == LENS_ABI_VERSION && !host->is_cancelled() ? &plugin : NULL;
}
