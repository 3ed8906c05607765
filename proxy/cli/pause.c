/* `agent pause`, `agent resume`, `secret pause` and `secret resume`. */
#include "proxy/admin/change.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/record.h"

/* The record is then written unchecked, so that nothing else in the home can stop a pause. */
static void flip(struct change *change, bool *paused)
{
    bool wanted = *(const bool *)change->context;
    change->needless = *paused == wanted;
    change->only_narrows = wanted;
    *paused = wanted;
}

static bool apply_to_agent(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_get(txn, change->name, &agent, &call->error))
        return false;
    flip(change, &agent.paused);
    return record_write(&agent_record_type, txn, &agent.record, &call->error);
}

static bool apply_to_secret(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!secret_record_get(txn, change->name, &secret, &call->error))
        return false;
    if (secret.captured.agent)
        return error_set(&call->error,
                         "the secret %s was captured, so it can only be removed; or pause the "
                         "agent %s",
                         change->name, secret.captured.agent);
    flip(change, &secret.paused);
    return record_write(&secret_record_type, txn, &secret.record, &call->error);
}

static bool set_paused(struct call *call, const struct record_type *type, bool paused)
{
    if (!setting_check_name(call, type->noun))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {paused ? "pause" : "resume", type->noun, call->operands[0],
                            type == &agent_record_type ? apply_to_agent : apply_to_secret,
                            .context = &paused};
    if (!home || !change_make(call, home, &change))
        return false;
    if (change.needless)
        text_notice("%s is %s", change.name, paused ? "paused already" : "not paused");
    return true;
}

static bool run_agent_pause(struct call *call)
{
    return set_paused(call, &agent_record_type, true);
}

const struct command agent_pause_command = {
    .name = "agent pause",
    .operands = "NAME",
    .summary = "Refuse all of an agent's requests, until it is resumed",
    .details = "Its open streams end. It keeps its key, its secrets and its rules.",
    .example = "coatcheck agent pause builder",
    .run = run_agent_pause,
};

static bool run_agent_resume(struct call *call)
{
    return set_paused(call, &agent_record_type, false);
}

const struct command agent_resume_command = {
    .name = "agent resume",
    .operands = "NAME",
    .summary = "Let a paused agent go on",
    .example = "coatcheck agent resume builder",
    .run = run_agent_resume,
};

static bool run_secret_pause(struct call *call)
{
    return set_paused(call, &secret_record_type, true);
}

const struct command secret_pause_command = {
    .name = "secret pause",
    .operands = "NAME",
    .summary = "Stop sending a secret, until it is resumed",
    .details = "The streams that depend on it end. Its value is still kept from leaving.",
    .example = "coatcheck secret pause API_KEY",
    .run = run_secret_pause,
};

static bool run_secret_resume(struct call *call)
{
    return set_paused(call, &secret_record_type, false);
}

const struct command secret_resume_command = {
    .name = "secret resume",
    .operands = "NAME",
    .summary = "Send a paused secret again",
    .example = "coatcheck secret resume API_KEY",
    .run = run_secret_resume,
};
