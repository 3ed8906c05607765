/* `capture`, `capture list` and `capture rm`. */
#include "proxy/admin/change.h"
#include "proxy/base/clock.h"
#include "proxy/base/duration.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/doubts.h"
#include "proxy/cli/last_run.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/property.h"
#include "proxy/cli/secret_settings.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/pattern_typed.h"

#define DEFAULT_LIFETIME "30d"

static const struct list_setting field_setting = {
    .replace = {"field", "/POINTER", true, .help = "A field of the response that holds a token"},
    .parse = setting_keep_text,
};
static const struct list_setting host_setting = {
    .replace = {"host", "PATTERN", true, .help = "Where the tokens may be swapped in"},
    .parse = setting_keep_text,
    .check_new = setting_check_host,
};
static const struct list_setting slot_setting = {
    .replace = {"in", "SLOT", true, .help = "Their place in a request there; or default"},
    .parse = setting_keep_text,
    .check_new = setting_check_slot,
    .open_word = "default",
};
static const struct cli_option preset_option = {
    .name = "preset",
    .value = "NAME",
    .help = "Take the endpoint, the fields and the hosts from this preset",
};
static const struct cli_option agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "For this agent alone; by default for all",
};
static const struct cli_option lifetime_option = {
    .name = "ttl",
    .value = "DURATION",
    .help = "Tokens expire this long after their last refresh; " DEFAULT_LIFETIME,
};

/* It borrows from the capture and from `ttl`. */
static struct properties describe(const struct capture_record *capture,
                                  char ttl[static DURATION_TEXT_SIZE])
{
    duration_format(capture->lifetime_ms, ttl);
    return (struct properties){{
        {"id", PROPERTY_TEXT, .text = capture->record.name, .incidental = true},
        {"pattern", PROPERTY_TEXT, .text = capture->pattern},
        {"agent", PROPERTY_TEXT, .text = capture->agent, .absent = "(all)"},
        {"fields", PROPERTY_LIST, .list = &capture->fields},
        {"hosts", PROPERTY_LIST, .list = &capture->hosts},
        {"slots", PROPERTY_LIST, .list = &capture->slots, .absent = "default"},
        {"ttl", PROPERTY_TEXT, .text = ttl},
        {"created", PROPERTY_MOMENT, .wall_ms = capture->record.created_ms, .incidental = true},
    }};
}

static void summarise(struct change *change, const struct capture_record *capture)
{
    char ttl[DURATION_TEXT_SIZE];
    const struct properties properties = describe(capture, ttl);
    properties_append_summary(&change->detail, &properties);
}

/* A capture that is there already lends its id, so that a script can be run again. */
static bool apply_add(struct call *call, struct store_txn *txn, struct change *change)
{
    struct capture_record *capture = change->context;
    SCOPED(capture_records_release) struct capture_records all = {0};
    if (!capture_records_load(txn, &all, &call->error))
        return false;
    for (size_t i = 0; i < all.count; i++) {
        const char *id = all.items[i].record.name;
        change->needless = capture_record_same(&all.items[i], capture);
        if (change->needless)
            return record_set_text(&capture->record.name, id, &call->error);
        if (capture_record_rivals(&all.items[i], capture))
            return error_set(&call->error,
                             "that endpoint has a capture with other settings; 'coatcheck capture "
                             "rm %s' removes it, and its tokens",
                             id);
    }
    summarise(change, capture);
    return capture_record_put(txn, capture, &call->error);
}

static bool begin_from_preset(struct call *call, const char *name, struct capture_record *capture)
{
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    const struct preset *preset =
        preset_load_list(call, &preset_list) ? preset_require(call, &preset_list, name) : NULL;
    if (!preset || !doubts_check_preset(preset, &call->error))
        return false;
    if (!preset->capture.pattern)
        return call_misuse(call, "that preset has no capture");
    /* Its hosts belong with its endpoint: another server's tokens must not go to them. */
    if (call->operand_count && !call_has(call, &host_setting.replace))
        return call_misuse(call, "with a PATTERN of your own, give --host too");
    const char *pattern = call->operand_count ? call->operands[0] : preset->capture.pattern;
    return capture_record_init(capture, pattern, clock_wall_ms(), &call->error) &&
           preset_apply_capture(&preset->capture, capture, &call->error);
}

static bool read_capture(struct call *call, struct capture_record *capture)
{
    const char *preset = call_value(call, &preset_option);
    const char *ttl = call_value(call, &lifetime_option);
    if (!preset && !call->operand_count)
        return call_misuse(call, "missing PATTERN or --preset");
    if (call->operand_count && !pattern_check_endpoint(call->operands[0], &call->error))
        return call_blame(call, NULL);
    if (!(preset ? begin_from_preset(call, preset, capture)
                 : capture_record_init(capture, call->operands[0], clock_wall_ms(), &call->error)))
        return false;
    if (!duration_parse(slice_of(ttl ? ttl : DEFAULT_LIFETIME), &capture->lifetime_ms,
                        &call->error))
        return call_blame(call, &lifetime_option);
    return record_set_text(&capture->agent, call_value(call, &agent_option), &call->error) &&
           setting_apply_list(call, &field_setting, &capture->fields) &&
           setting_apply_list(call, &host_setting, &capture->hosts) &&
           setting_apply_list(call, &slot_setting, &capture->slots) &&
           (capture_record_check(capture, &call->error) || call_blame(call, NULL));
}

static bool run_add(struct call *call)
{
    SCOPED(capture_record_release) struct capture_record capture = {0};
    if (!last_run_set_agent(call, &agent_option) || !read_capture(call, &capture))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"add", "capture", capture.record.name, .apply = apply_add,
                            .context = &capture};
    if (!home || !change_make(call, home, &change))
        return false;
    if (change.needless)
        text_notice("that capture is there already");
    for (size_t i = 0; i < capture.hosts.count; i++)
        secret_warn_of_host(capture.hosts.items[i]);
    return output_line(capture.record.name, &call->error);
}

const struct command capture_command = {
    .name = "capture",
    .operands = "[PATTERN]",
    .summary = "Keep the tokens that an endpoint issues, and give out placeholders",
    .details = "PATTERN has an exact host, and its path is matched as broadly as by 'deny'. In\n"
               "its JSON or form responses, each field's value becomes a secret of the agent\n"
               "that asked. A capture allows no destination: 'allow' does. Prints its id.",
    .example = "coatcheck capture --preset github",
    .options = OPTIONS(&field_setting.replace, &host_setting.replace, &slot_setting.replace,
                       &preset_option, &agent_option, &last_run_option, &lifetime_option),
    .run = run_add,
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"id", "pattern", "agent", "fields", "ttl", "hosts", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(capture_records_release) struct capture_records captures = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !capture_records_load(txn, &captures, &call->error))
        return false;
    store_abort(&txn);

    SCOPED(listing_release) struct listing listing;
    listing_start(&listing, call, columns);
    for (size_t i = 0; i < captures.count; i++) {
        char ttl[DURATION_TEXT_SIZE];
        const struct properties properties = describe(&captures.items[i], ttl);
        listing_add(&listing, &properties);
    }
    return listing_print(&listing);
}

const struct command capture_list_command = {
    .name = "capture list",
    .summary = "List the captures",
    .details = "'secret list' shows what they have captured.",
    .example = "coatcheck capture list",
    .options = OPTIONS(&json_option),
    .run = run_list,
};

static bool apply_rm(struct call *call, struct store_txn *txn, struct change *change)
{
    /* A record too damaged to read can still be removed. */
    SCOPED(capture_record_release) struct capture_record capture = {0};
    struct error ignored;
    if (capture_record_get(txn, change->name, &capture, &ignored))
        summarise(change, &capture);
    return capture_record_delete(txn, change->name, &call->error);
}

static bool run_rm(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"remove", "capture", call->operands[0], .apply = apply_rm};
    return home && change_make(call, home, &change);
}

const struct command capture_rm_command = {
    .name = "capture rm",
    .operands = "ID",
    .summary = "Remove a capture, and the secrets that it made",
    .details = "Where a rule still allows the endpoint, its tokens then reach the agent.",
    .example = "coatcheck capture rm 3f9a1c2e07",
    .run = run_rm,
};
