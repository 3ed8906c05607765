/* The options of `run` that shape its sandbox. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/sandbox/sandbox.h"

extern const struct cli_option no_isolate_option, hide_option, show_option, publish_option;

/* Start the plan as {0}, and release its veil whether or not this succeeds. */
MUST_CHECK bool fence_read(struct call *call, struct sandbox_plan *plan);
/* Hides the home, its key and the defaults, and shows the folder of public files, read-only. */
MUST_CHECK bool fence_complete(struct call *call, const struct home *home, const char *trust_folder,
                               struct sandbox_plan *plan);
