/* `capture`, `capture list` and `capture rm`. */
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/duration.h"

static const struct list_setting field_setting = {
    .replace = {"field", "/POINTER", true, .help = "A field of the response that holds a token",
                "fields"},
};
static const struct list_setting host_setting = {
    .replace = {"host", "PATTERN", true, .help = "Where the tokens may be swapped in", "hosts"},
    .check_new = typed_check_host,
};
static const struct list_setting slot_setting = {
    .replace = {"in", "SLOT", true, .help = "Their place in a request there; or default", "slots",
                "default"},
    .check_new = typed_check_slot,
};
static const struct cli_option preset_option = {
    "preset", "NAME", .help = "Take the endpoint, the fields and the hosts from this preset"};
static const struct cli_option lifetime_option = {
    "ttl", "DURATION",
    .help = "Tokens expire this long after their last refresh; " CAPTURE_LIFETIME_USUAL,
    "lifetime"};

static bool begin_from_preset(struct call *call, const char *name, struct capture_record *capture)
{
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    const struct preset *preset =
        preset_load_list(call, &preset_list) ? preset_require(call, &preset_list, name) : NULL;
    if (!preset || !preset_check_patterns(preset, &call->error))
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
    if (!preset && !call->operand_count)
        return call_misuse(call, "missing PATTERN or --preset");
    if (call->operand_count && !pattern_check_endpoint(call->operands[0], &call->error))
        return call_blame(call, NULL);
    if (!(preset ? begin_from_preset(call, preset, capture)
                 : capture_record_init(capture, call->operands[0], clock_wall_ms(), &call->error)))
        return false;
    return duration_parse(SLICE(CAPTURE_LIFETIME_USUAL), &capture->lifetime_ms, &call->error) &&
           settings_apply(call, &capture_record_type, &capture->record) &&
           (capture_record_check(capture, &call->error) || call_blame(call, NULL));
}

static bool run_add(struct call *call)
{
    SCOPED(capture_record_release) struct capture_record capture = {0};
    SCOPED(admin_result_release) struct admin_result result = {0};
    const struct admin_op op = {ADMIN_ADD, &capture_record_type, .record = &capture.record};
    if (!last_run_set_agent(call, &agent_option) || !read_capture(call, &capture) ||
        !call_apply_one(call, op, &result))
        return false;
    if (!result.has_changed)
        text_notice("that capture is there already");
    for (size_t i = 0; i < capture.hosts.count; i++)
        setting_warn_of_host(capture.hosts.items[i]);
    return output_line(result.names.items[0], &call->error);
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
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"id", "pattern", "agent", "fields", "ttl", "hosts", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    return listing_print_records(call, home, &capture_record_type, columns, NULL);
}

const struct command capture_list_command = {
    .name = "capture list",
    .summary = "List the captures",
    .details = "'secret list' shows what they have captured.",
    .example = "coatcheck capture list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command capture_rm_command = {
    .name = "capture rm",
    .operands = "ID",
    .summary = "Remove a capture, and the secrets that it made",
    .details = "Where a rule still allows the endpoint, its tokens then reach the agent.",
    .example = "coatcheck capture rm 3f9a1c2e07",
    .run = call_apply_verb,
    .verb = ADMIN_REMOVE,
    .type = &capture_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
