/* How the options of `secret add` and `secret edit` become a record, and how a record is shown. */
#pragma once

#include "proxy/cli/property.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/preset/preset_list.h"

/* The options of the two commands, each ended by NULL. */
extern const struct cli_option *const secret_add_options[];
extern const struct cli_option *const secret_edit_options[];

/* For `secret add`: by --preset, else by the variable's name. It lies in `shelf`, or is NULL. */
MUST_CHECK bool secret_choose_preset(struct call *call, struct preset_list *preset_list,
                                     const struct preset **preset);
/* Whether the call says where the secret goes, with --host or --preset. */
bool secret_is_told_destination(const struct call *call);

MUST_CHECK bool secret_apply_settings(struct call *call, struct secret_record *secret,
                                      int64_t now_ms);
/* Says on stderr what is risky about the destinations that the call gave. */
void secret_warn_of_settings(const struct call *call);
void secret_warn_of_host(const char *text);

/* Whether an edit lets no request through that was refused before it. */
bool secret_only_narrows(const struct secret_record *before, const struct secret_record *after);

struct properties secret_describe(const struct secret_record *secret, int64_t now_ms);
/* Adds to its description how many uses are left, which its record does not tell. */
MUST_CHECK bool secret_describe_usage(const struct home *home, const struct secret_record *secret,
                                      struct properties *properties, struct error *error);
