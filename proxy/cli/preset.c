/* `preset list` and `preset show`. */
#include "proxy/cli/preset.h"

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/property.h"

bool preset_load_list(struct call *call, struct preset_list *preset_list)
{
    char usual[PATH_MAX];
    const char *given = call_value(call, &home_option);
    return (given || path_of_xdg(usual, "XDG_STATE_HOME", ".local/state", &call->error)) &&
           preset_list_load(preset_list, given ? given : usual, &call->error);
}

const struct preset *preset_require(struct call *call, const struct preset_list *preset_list,
                                    const char *name)
{
    const struct preset *preset = preset_list_require(preset_list, name, &call->error);
    if (!preset)
        call_blame(call, NULL);
    return preset;
}

void preset_add_advice(const struct preset_list *preset_list, struct overlay *overlay)
{
    for (size_t k = 0; k < preset_list->count; k++) {
        const struct preset *preset = &preset_list->items[k];
        for (size_t i = 0; preset->run.commands.count && i < preset->rule_count; i++) {
            SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(PRESET_FILE_MAX);
            buffer_printf(&line, "%s %s", preset->name, preset->rules[i].pattern);
            if (!text_list_append(&overlay->preset_rules, buffer_string(&line)))
                return;
        }
    }
}

void preset_load_advice(struct call *call, struct overlay *overlay)
{
    const struct error earlier = call->error;
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    if (preset_load_list(call, &preset_list))
        preset_add_advice(&preset_list, overlay);
    call->error = earlier;
}

static void append_list(struct buffer *out, const char *title, const struct text_list *list,
                        const char *separator)
{
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(out, "%s%s", i ? separator : title, list->items[i]);
}

void preset_announce(const struct secret_record *secret)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    append_list(&text, "goes to ", &secret->hosts, ", ");
    append_list(&text, ", in ", &secret->slots, " or ");
    text_notice("%s (preset %s) %s", secret->record.name, secret->preset, buffer_string(&text));
    buffer_clear(&text);
    append_list(&text, "", &secret->companions, ", ");
    if (secret->companions.count)
        text_notice("its holders may also reach %s", buffer_string(&text));
}

/* As the arguments of the `allow` that would make it. */
static void append_rule(struct buffer *out, const struct preset_rule *rule)
{
    buffer_append_text(out, rule->pattern);
    append_list(out, " --method ", &rule->methods, ",");
    buffer_append_text(out, rule->mask_leaks ? " --on-leak mask" : "");
}

void preset_announce_rule(const struct preset_rule *rule)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    append_rule(&text, rule);
    text_notice("allowed %s", buffer_string(&text));
}

/* A preset's lists of objects, with a line for each object. */
struct words {
    struct text_list rules, keys, captures, logins;
};

static void words_release(struct words *words)
{
    text_list_clear(&words->rules);
    text_list_clear(&words->keys);
    text_list_clear(&words->captures);
    text_list_clear(&words->logins);
}

static bool words_make(const struct preset *preset, struct words *words, struct error *error)
{
    const struct preset_run *run = &preset->run;
    bool made = true;
    for (size_t i = 0; i < preset->rule_count; i++) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
        append_rule(&line, &preset->rules[i]);
        made &= text_list_append(&words->rules, buffer_string(&line)) && !line.failed;
    }
    for (size_t i = 0; i < run->key_count; i++)
        made &= text_list_add(&words->keys, run->keys[i].secret);
    for (size_t i = 0; i < run->capture_count; i++)
        made &= text_list_add(&words->captures, run->captures[i].pattern);
    for (size_t i = 0; i < run->login_count; i++)
        made &= text_list_add(&words->logins, run->logins[i].file);
    return made || error_no_memory(error);
}

static const char *use_of(const struct preset *preset)
{
    static const char *const uses[2][2][2] = {
        {{"", "capture"}, {"allow", "allow,capture"}},
        {{"secret", "secret,capture"}, {"secret,allow", "secret,allow,capture"}},
    };
    if (preset->run.commands.count)
        return preset->rule_count ? "run,allow" : "run";
    return uses[preset->has_secret][preset->rule_count > 0][preset->capture.pattern != NULL];
}

static struct properties describe(const struct preset *preset, const struct words *words)
{
    const struct preset_secret *secret = &preset->secret;
    const char *on_leak = preset->has_secret ? describe_on_leak(secret->mask_leaks) : NULL;
    return (struct properties){{
        {"name", PROPERTY_TEXT, .text = preset->name},
        {"for", PROPERTY_TEXT, .text = use_of(preset)},
        {"summary", PROPERTY_TEXT, .text = preset->summary},
        {"file", PROPERTY_TEXT, .text = preset->file, .absent = "built in"},
        {"kind", PROPERTY_TEXT, .text = secret->kind},
        {"options", PROPERTY_LIST, .list = &secret->kind_options},
        {"variables", PROPERTY_LIST, .list = &secret->variables},
        {"hosts", PROPERTY_LIST, .list = &secret->hosts},
        {"companions", PROPERTY_LIST, .list = &secret->companions},
        {"slots", PROPERTY_LIST, .list = &secret->slots},
        {"methods", PROPERTY_LIST, .list = &secret->methods},
        {"minting", PROPERTY_LIST, .list = &secret->minting},
        {"on_leak", PROPERTY_TEXT, .text = on_leak},
        {"git_user", PROPERTY_TEXT, .text = secret->login.git_user},
        {"env", PROPERTY_LIST, .list = &secret->login.env},
        {"env_elsewhere", PROPERTY_LIST, .list = &secret->login.env_elsewhere},
        {"files", PROPERTY_LIST, .list = &secret->login.files},
        {"rules", PROPERTY_LIST, .list = &words->rules},
        {"capture", PROPERTY_TEXT, .text = preset->capture.pattern},
        {"capture_fields", PROPERTY_LIST, .list = &preset->capture.fields},
        {"capture_hosts", PROPERTY_LIST, .list = &preset->capture.hosts},
        {"commands", PROPERTY_LIST, .list = &preset->run.commands},
        {"keys", PROPERTY_LIST, .list = &words->keys},
        {"deny", PROPERTY_LIST, .list = &preset->run.deny},
        {"quiet", PROPERTY_LIST, .list = &preset->run.quiet},
        {"captures", PROPERTY_LIST, .list = &words->captures},
        {"run_env", PROPERTY_LIST, .list = &preset->run.env},
        {"folder_variables", PROPERTY_LIST, .list = &preset->run.folder_variables},
        {"settings", PROPERTY_LIST, .list = &preset->run.settings},
        {"root_settings", PROPERTY_LIST, .list = &preset->run.root_settings},
        {"read", PROPERTY_LIST, .list = &preset->run.read},
        {"logins", PROPERTY_LIST, .list = &words->logins},
    }};
}

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "for", "summary", "variables", NULL};
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    if (!preset_load_list(call, &preset_list))
        return false;
    SCOPED(table_release) struct table table = listing_start(call, columns);
    for (size_t i = 0; i < preset_list.count; i++) {
        SCOPED(words_release) struct words words = {0};
        if (!words_make(&preset_list.items[i], &words, &call->error))
            return false;
        const struct properties properties = describe(&preset_list.items[i], &words);
        listing_add(call, &table, columns, &properties);
    }
    return listing_print(call, &table);
}

const struct command preset_list_command = {
    .name = "preset list",
    .summary = "List the presets for secrets, rules and coding agents",
    .details = "Your own are the files presets/NAME.json in the home.",
    .example = "coatcheck preset list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_show(struct call *call)
{
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    if (!preset_load_list(call, &preset_list))
        return false;
    SCOPED(words_release) struct words words = {0};
    const struct preset *preset = preset_require(call, &preset_list, call->operands[0]);
    if (!preset || !words_make(preset, &words, &call->error))
        return false;
    const struct properties properties = describe(preset, &words);
    return properties_show(call, &properties);
}

const struct command preset_show_command = {
    .name = "preset show",
    .operands = "NAME",
    .summary = "Show what a preset would set",
    .example = "coatcheck preset show github",
    .options = OPTIONS(&json_option),
    .run = run_show,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};
