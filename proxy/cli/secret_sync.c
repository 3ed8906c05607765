/* `secret sync`: keeps a secret at the value that a command prints. */
#include <string.h>

#include "proxy/admin/change.h"
#include "proxy/base/clock.h"
#include "proxy/base/duration.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/secret_kind.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/supplier.h"
#include "proxy/cli/value.h"
#include "proxy/policy/kind/kind.h"

enum {
    PATIENCE_MS = 60 * 1000
};

static const struct cli_option every_option = {
    .name = "every",
    .value = "DURATION",
    .help = "The pause between two runs of the command",
};

struct sync {
    struct call *call;
    struct home *home;
    struct secret_record first; /* as it was at the start */
    struct supplier supplier;
};

/* A secret that took over the name may have other destinations, which this value is not for. */
static bool get_secret(struct sync *sync, struct store_txn *txn, struct secret_record *secret)
{
    const struct record *first = &sync->first.record;
    return secret_record_get(txn, first->name, secret, &sync->call->error) &&
           (strcmp(secret->record.uid, first->uid) == 0 ||
            error_set(&sync->call->error, "the secret %s was removed and added again",
                      first->name));
}

static bool apply(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    buffer_append_text(&change->detail, "by=sync");
    change->only_narrows = true; /* like any rotation */
    return get_secret(change->context, txn, &secret) &&
           secret_record_rotate(&secret, change->value, change->now_ms, &call->error) &&
           secret_record_put(txn, &secret, &call->error);
}

static struct secret *read_stored(struct sync *sync)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(sync->call, sync->home);
    if (!txn || !get_secret(sync, txn, &secret))
        return NULL;
    return secret_retain(secret.value);
}

static bool rotate(struct sync *sync, const struct secret *value)
{
    const char *name = sync->first.record.name;
    struct change change = {"rotate",       "secret",        name,
                            .apply = apply, .context = sync, .value = value};
    if (!change_make(sync->call, sync->home, &change))
        return false;
    secret_warn_of_value(&sync->first, value);
    text_notice("rotated %s", name);
    return true;
}

/* False only for what no later round could mend. */
static bool run_round(struct sync *sync, bool is_first)
{
    struct call *call = sync->call;
    SCOPED(buffer_release) struct buffer output = BUFFER_UP_TO(VALUE_INPUT_MAX);
    enum supplier_result result = supplier_run(&sync->supplier, &output, &call->error);
    if (sync->supplier.told_to_stop)
        return true;
    SCOPED(secret_free) struct secret *stored = read_stored(sync);
    if (!stored || (is_first && result == SUPPLIER_NOT_STARTED))
        return false;

    SCOPED(secret_free) struct secret *given = NULL;
    if (result == SUPPLIER_SUCCEEDED && !buffer_length(&output))
        error_set(&call->error, "the command printed nothing");
    else if (result == SUPPLIER_SUCCEEDED)
        given = value_from_input(&output, &call->error);
    SCOPED(secret_free) struct secret *value = NULL;
    if (given && value_check(call, &given, sync->first.record.name, &sync->first, 0))
        value = kind_accept(&sync->first, given, clock_wall_ms(), &call->error);
    /* A command that is wrong from the start would leave the secret to go stale. */
    if (given && !value && is_first)
        return false;
    if (!value || !(secret_equal(value, stored) || rotate(sync, value)))
        text_notice("warning: %s keeps its value: %s", sync->first.record.name, call->error.text);
    return true;
}

static bool begin(struct sync *sync)
{
    struct call *call = sync->call;
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, sync->home);
    if (!txn || !secret_record_get(txn, call->operands[0], &sync->first, &call->error))
        return false;
    if (sync->first.captured.agent)
        return error_set(&call->error, "a captured secret cannot be synced");
    return supplier_prepare(&sync->supplier, &call->error);
}

static bool run_sync(struct call *call)
{
    const char *every = call_value(call, &every_option);
    int64_t pause_ms = 0;
    if (!setting_check_name(call, "secret"))
        return false;
    if (!every)
        return call_misuse(call, "missing --every DURATION");
    if (!duration_parse(slice_of(every), &pause_ms, &call->error))
        return call_blame(call, &every_option);

    SCOPED(home_close) struct home *home = call_open_home(call);
    struct sync sync = {
        .call = call,
        .home = home,
        .supplier = {.words = (char *const *)call->operands + 1, .patience_ms = PATIENCE_MS},
    };
    bool going = begin(&sync);
    for (bool is_first = true; going && !sync.supplier.told_to_stop; is_first = false) {
        going = run_round(&sync, is_first);
        supplier_rest(&sync.supplier, going ? pause_ms : 0);
    }
    secret_record_release(&sync.first);
    return going;
}

const struct command secret_sync_command = {
    .name = "secret sync",
    .operands = "NAME COMMAND...",
    .summary = "Rotate a secret whenever a command's output changes",
    .details = "Runs COMMAND, with no shell, now and after every pause, until it is stopped or\n"
               "the secret is removed. Its output is read as for 'secret add'. If it fails, or\n"
               "takes over a minute, the secret keeps its value and a warning is printed.",
    .example = "coatcheck secret sync API_KEY --every 5m -- op read op://work/api/key",
    .options = OPTIONS(&every_option, &as_is_option),
    .run = run_sync,
};
