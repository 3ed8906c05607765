#include "proxy/cli/commands.h"

/* clang-format off */
const struct command *const commands[] = {
    &serve_command,
    &secret_add_command,
    &secret_list_command,
    &secret_show_command,
    &secret_edit_command,
    &secret_rotate_command,
    &secret_rm_command,
    &agent_add_command,
    &agent_list_command,
    &agent_show_command,
    &agent_edit_command,
    &agent_rotate_command,
    &agent_rm_command,
    &allow_command,
    &deny_command,
    &rule_list_command,
    &rule_rm_command,
    &preset_list_command,
    &preset_show_command,
    &check_command,
    &scan_command,
    &env_command,
    &log_command,
    &log_verify_command,
    &ca_export_command,
    NULL,
};
/* clang-format on */
