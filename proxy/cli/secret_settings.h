/* How the options of `secret add` and `secret edit` become a record. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/preset/preset.h"

/* The options of the two commands, each ended by NULL. */
extern const struct cli_option *const secret_add_options[];
extern const struct cli_option *const secret_edit_options[];

/* For `secret add`: the preset, which lies in the list, and the kind. Either may be NULL. */
MUST_CHECK bool secret_choose_start(struct call *call, struct preset_list *preset_list,
                                    const struct preset **preset, const char **kind);
/* Whether the call says where the secret goes, with --host or --preset. */
bool secret_is_told_destination(const struct call *call);

MUST_CHECK bool secret_apply_settings(struct call *call, struct secret_record *secret);
/* Says on stderr what is risky about the destinations that the call gave. */
void secret_warn_of_settings(const struct call *call);
/* And what is odd about a value that was accepted. */
void secret_warn_of_value(const struct secret_record *secret, const struct secret *value);

/* The stored secret that the first operand names. */
MUST_CHECK bool secret_load(struct call *call, struct home *home, struct secret_record *secret);
