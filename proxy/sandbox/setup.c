#include "proxy/sandbox/setup.h"

#include <string.h>

#include "proxy/base/text.h"
#include "proxy/environment/formats.h"
#include "proxy/environment/logins.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/sandbox/trust.h"

#define MARKER "# @settings@\n"

enum {
    SETTING_MAX = 16 * 1024 * 1024
};

static void append_setting(struct buffer *out, const char *name, struct slice value)
{
    buffer_printf(out, "%s=", name);
    text_append_shell_word(out, value);
    buffer_append_byte(out, '\n');
}

/* The script adds the last line's end. */
static void append_lines(struct buffer *out, const char *name, const struct buffer *lines)
{
    struct slice text = buffer_view(lines);
    append_setting(out, name, slice_take(text, text.length - (text.length > 0)));
    out->failed |= lines->failed;
}

/* Returns the rest of the script, which follows the settings. */
static struct slice append_opening(struct buffer *out, const char *root)
{
    struct slice script = slice_of(setup_script);
    size_t marker = slice_find(script, SLICE(MARKER));
    buffer_append(out, slice_take(script, marker));
    append_setting(out, "folder", SLICE(AGENT_FOLDER));
    if (root)
        append_setting(out, "root", slice_of(root));
    return slice_drop(script, marker + strlen(MARKER));
}

/*
 * The destination by which the script checks the way out: the first one that the agent may reach.
 */
struct setup_probe {
    struct buffer *out;
    const struct setup *setup;
    bool is_chosen;
};

static void offer_probe(struct setup_probe *probe, const char *text, enum pattern_use use)
{
    struct pattern pattern;
    if (probe->is_chosen || !pattern_parse(slice_of(text), use, &pattern, ERROR_IGNORED) ||
        pattern.hosts != PATTERN_ONE_HOST ||
        decide_name(probe->setup->snapshot, probe->setup->agent, &pattern.host))
        return;
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&pattern.host, pattern.port, authority);
    buffer_printf(probe->out, "probe='%s://%s/'\n",
                  scheme_name(pattern.has_scheme ? pattern.scheme : SCHEME_HTTPS), authority);
    probe->is_chosen = true;
}

static void offer_rule(void *probe, const struct rule_record *rule)
{
    if (rule->action == RULE_ALLOW && !rule->allow_private && !rule->tunnel)
        offer_probe(probe, rule->pattern, PATTERN_ALLOW);
}

/* A private destination may be the proxy's own loopback, which says nothing of the way out. */
static void append_probe(struct buffer *out, const struct setup *setup)
{
    struct setup_probe probe = {out, setup, false};
    for (size_t i = 0; i < setup->secrets->count; i++) {
        const struct secret_record *secret = &setup->secrets->items[i];
        for (size_t k = 0; !secret->allow_private && k < secret->hosts.count; k++)
            offer_probe(&probe, secret->hosts.items[k], PATTERN_SECRET);
    }
    snapshot_each_rule(setup->snapshot, setup->agent, offer_rule, &probe);
}

/* Each line of a file comes after the file's path and a space. */
static void append_logins(struct buffer *out, const struct environment *environment)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(SETTING_MAX);
    for (size_t i = 0; i < environment->count; i++) {
        const struct variable *variable = &environment->items[i];
        for (struct slice rest = slice_of(variable->content); rest.length;) {
            struct slice line = slice_cut(&rest, '\n');
            buffer_printf(&lines, "%s %.*s\n", variable->value, SLICE_ARGS(line));
        }
    }
    append_lines(out, "logins", &lines);
}

static bool append_environment(struct buffer *out, const struct setup *setup, struct error *error)
{
    struct environment_plan plan = setup->plan;
    plan.agent = agent_name(setup->agent);
    plan.key = agent_record_of(setup->agent)->keyless ? NULL : agent_key(setup->agent);
    plan.trust_folder = AGENT_FOLDER;
    plan.system_has_ca = true;
    plan.java_is_redirected = plan.key != NULL;
    SCOPED(environment_release) struct environment environment = {0};
    if (!environment_add_proxy(&environment, &plan, error))
        return false;

    if (!environment_add_secrets(&environment, setup->secrets, AGENT_FOLDER, error))
        return false;
    append_logins(out, &environment);
    for (size_t i = 0; i < environment.count; i++) {
        const struct variable *variable = &environment.items[i];
        if (strpbrk(variable->value, "\r\n"))
            return error_set(error, "the value of %s has a line break", variable->name);
        if (strcmp(variable->name, "https_proxy") == 0)
            append_setting(out, "proxy", slice_of(variable->value));
    }
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(SETTING_MAX);
    if (!environment_append_lines(&lines, &environment, ENVIRONMENT_DOCKER, error))
        return false;
    append_lines(out, "variables", &lines);
    return true;
}

bool setup_append_script(struct buffer *out, const struct setup *setup, const char *root,
                         struct error *error)
{
    SCOPED(trust_release) struct trust_files trust = {0};
    SCOPED(public_ca_release) struct public_ca ca = {0};
    struct slice rest = append_opening(out, root);
    if (!public_ca_of(&ca, setup->ca, error) || !trust_make(&trust, &ca, AGENT_FOLDER, error) ||
        !append_environment(out, setup, error))
        return false;
    append_lines(out, "certificates", &trust.files[TRUST_CA]);
    append_probe(out, setup);
    buffer_append(out, rest);
    return true;
}

void setup_append_undoing(struct buffer *out, const char *root)
{
    struct slice rest = append_opening(out, root);
    append_setting(out, "action", SLICE("undo"));
    buffer_append(out, rest);
}
