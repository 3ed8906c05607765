/* The options that limit an agent, a secret or a rule: --rate, --uses and --require-json. */
#pragma once

#include "proxy/cli/settings.h"

extern const struct cli_option rate_option, uses_option;
extern const struct list_setting require_json_setting;

/* Each leaves its field alone if the call lacks the option, and blames the call for a bad value. */
MUST_CHECK bool limits_apply_rate(struct call *call, char **rate);
MUST_CHECK bool limits_apply_uses(struct call *call, int64_t *uses);
