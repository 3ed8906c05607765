/* The one table of commands, which drives dispatch and help. */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/base/buffer.h"

/* In the order of the help, and ended by NULL. */
extern const struct command *const commands[];

extern const struct command serve_command;
extern const struct command run_command;
extern const struct command secret_add_command;
extern const struct command secret_list_command;
extern const struct command secret_show_command;
extern const struct command secret_edit_command;
extern const struct command secret_rotate_command;
extern const struct command secret_sync_command;
extern const struct command secret_unsync_command;
extern const struct command secret_pause_command;
extern const struct command secret_resume_command;
extern const struct command secret_rm_command;
extern const struct command secret_import_command;
extern const struct command seal_command;
extern const struct command seal_key_command;
extern const struct command agent_add_command;
extern const struct command agent_list_command;
extern const struct command agent_show_command;
extern const struct command agent_edit_command;
extern const struct command agent_rotate_command;
extern const struct command agent_pause_command;
extern const struct command agent_resume_command;
extern const struct command agent_rm_command;
extern const struct command agent_setup_command;
extern const struct command allow_command;
extern const struct command deny_command;
extern const struct command ask_command;
extern const struct command approval_list_command;
extern const struct command approval_show_command;
extern const struct command approval_allow_command;
extern const struct command approval_deny_command;
extern const struct command approval_grants_command;
extern const struct command approval_revoke_command;
extern const struct command operator_add_command;
extern const struct command operator_list_command;
extern const struct command operator_show_command;
extern const struct command operator_edit_command;
extern const struct command operator_rotate_command;
extern const struct command operator_rm_command;
extern const struct command identity_add_command;
extern const struct command identity_list_command;
extern const struct command identity_show_command;
extern const struct command identity_edit_command;
extern const struct command identity_rm_command;
extern const struct command console_url_command;
extern const struct command rule_list_command;
extern const struct command rule_rm_command;
extern const struct command capture_command;
extern const struct command capture_list_command;
extern const struct command capture_rm_command;
extern const struct command policy_export_command;
extern const struct command policy_apply_command;
extern const struct command preset_list_command;
extern const struct command preset_show_command;
extern const struct command check_command;
extern const struct command scan_command;
extern const struct command env_command;
extern const struct command enrol_command;
extern const struct command connect_command;
extern const struct command firewall_command;
extern const struct command log_command;
extern const struct command log_suggest_command;
extern const struct command log_show_command;
extern const struct command log_steps_command;
extern const struct command log_stats_command;
extern const struct command log_verify_command;
extern const struct command log_checkpoint_command;
extern const struct command log_compress_command;
extern const struct command log_prune_command;
extern const struct command ca_export_command;
extern const struct command ca_show_command;
extern const struct command ca_import_command;
extern const struct command ca_rotate_command;
extern const struct command key_rotate_command;
extern const struct command backup_command;
extern const struct command restore_command;
extern const struct command doctor_command;
extern const struct command completion_command;
extern const struct command manual_command;

/* What is made from the table of commands: help, the manual page, and completion for shells. */

/* By its whole name. NULL if there is none. */
const struct command *command_find(struct slice name);
/* The first word of its name. */
struct slice command_noun(const struct command *command);

/* Lists the commands whose first word is `noun`, or all of them if that is NULL. */
void help_append_overview(struct buffer *out, const char *noun);
void help_append_command(struct buffer *out, const struct command *command);
/* Prints the help if the call asks for that, since its operands are then unchecked. Else `run`. */
MUST_CHECK bool call_run(struct call *call, bool (*run)(struct call *call));
