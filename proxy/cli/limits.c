#include "proxy/cli/limits.h"

#include <string.h>

#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/record.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/base/ascii.h"

#define NO_LIMIT "unlimited"

const struct cli_option rate_option = {
    .name = "rate",
    .value = "N/DURATION",
    .help = "At most N requests in any DURATION; or " NO_LIMIT,
};
const struct cli_option uses_option = {
    .name = "uses",
    .value = "N",
    .help = "At most N requests in all; or " NO_LIMIT,
};

static bool parse_requirement(struct text_list *items, const char *text, struct error *error)
{
    return requirement_check(text, error) && setting_keep_text(items, text, error);
}

/* A glob in another language's syntax would refuse every body. */
static bool check_requirement(struct call *call, const char *text)
{
    struct slice glob = slice_of(text);
    struct slice pointer = slice_cut(&glob, '=');
    return !(ascii_is_one_of(pointer.data[pointer.length - 1], " !<>") ||
             (glob.length && ascii_is_one_of(glob.data[0], " =~^\"'"))) ||
           error_set(&call->error, "write one = and then the value, with no quotes, spaces or "
                                   "other operator, as in '/to=*@example.com'");
}

const struct list_setting require_json_setting = {
    .replace = {"require-json", "/POINTER=GLOB", true, .help = "What the body must hold; or none"},
    .add = {"add-require-json", "/POINTER=GLOB", true, .help = "Add to what it must hold"},
    .remove = {"remove-require-json", "/POINTER=GLOB", true, .help = "Remove from that"},
    .parse = parse_requirement,
    .check_new = check_requirement,
    .open_word = "none",
};

static bool lifts_limit(const char *text)
{
    return strcmp(text, NO_LIMIT) == 0 || strcmp(text, "none") == 0;
}

bool limits_apply_rate(struct call *call, char **rate)
{
    const char *text = call_value(call, &rate_option);
    if (!text)
        return true;
    if (lifts_limit(text))
        text = NULL;
    struct rate parsed;
    if (!rate_parse(text, &parsed, &call->error))
        return call_blame(call, &rate_option);
    return record_set_text(rate, text, &call->error);
}

bool limits_apply_uses(struct call *call, int64_t *uses)
{
    const char *text = call_value(call, &uses_option);
    if (!text)
        return true;
    uint64_t number = 0;
    if (!lifts_limit(text) && (!slice_to_number(slice_of(text), USES_MAX, &number) || !number))
        return call_misuse(call, "--uses takes a number from 1 to %d, or " NO_LIMIT, USES_MAX);
    *uses = (int64_t)number;
    return true;
}
