#include "proxy/cli/commands.h"

/* clang-format off */
const struct command *const commands[] = {
    &ca_export_command,
    NULL,
};
/* clang-format on */
