#include "proxy/admin/secret_draft.h"

#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/store/database.h"

bool secret_start_needs_presets(const struct secret_start *start)
{
    return !start->guard_only && !slice_equal(slice_of(start->preset), SLICE("none"));
}

bool secret_start_choose_preset(const struct secret_start *start,
                                const struct preset_list *preset_list, const struct preset **preset,
                                struct error *error)
{
    *preset = NULL;
    if (!secret_start_needs_presets(start))
        return !start->preset || text_equal(start->preset, "none") ||
               error_set(error, "a secret that is --guard-only is never sent: drop --preset");
    const struct kind *kind = kind_find(start->kind, ERROR_IGNORED);
    const char *name = !start->preset && kind ? kind->preset : start->preset;
    if (!name) {
        *preset = preset_list_find_variable(preset_list, start->variable);
        return true;
    }
    *preset = preset_list_require(preset_list, name, error);
    return *preset &&
           ((*preset)->has_secret ||
            error_set(error, "that preset is for rules: 'coatcheck allow --preset %s'", name));
}

bool secret_start_choose_kind(const struct secret_start *start, const struct preset *preset,
                              const char **kind, struct error *error)
{
    const struct kind *chosen =
        kind_find(!start->kind && preset ? preset->secret.kind : start->kind, error);
    if (!chosen)
        return false;
    /* A minted token goes wherever a static one would. */
    if (preset && chosen != kind_find(preset->secret.kind, error) &&
        (preset->secret.kind || !chosen->request_token))
        return error_set(error, "the preset %s is for another kind of secret; add --preset none",
                         preset->name);
    *kind = chosen == &static_kind ? NULL : chosen->name;
    return true;
}

void secret_draft_drop_destinations(struct secret_record *draft)
{
    text_list_clear(&draft->hosts);
    text_list_clear(&draft->companions);
    text_list_clear(&draft->slots);
    text_list_clear(&draft->methods);
    text_list_clear(&draft->actions);
    free(draft->token_budget);
    draft->token_budget = NULL;
}

/* Only by the difference, so that what the operator has added or removed stays so. */
static bool move_hosts(struct secret_record *draft, const struct text_list *before,
                       struct error *error)
{
    SCOPED(text_list_clear) struct text_list after = {0};
    if (!kind_list_hosts(draft, &after, error))
        return false;
    for (size_t i = 0; i < before->count; i++) {
        if (!text_list_has(&after, before->items[i]))
            text_list_remove(&draft->hosts, before->items[i]);
    }
    for (size_t i = 0; i < after.count; i++) {
        if (!text_list_has(before, after.items[i]) && !text_list_add(&draft->hosts, after.items[i]))
            return error_no_memory(error);
    }
    return true;
}

bool secret_draft_follow_kind(struct secret_record *draft, const struct secret_record *earlier,
                              enum draft_hosts hosts, struct error *error)
{
    /* A new secret has no hosts yet, and the options of its preset are as new as those typed. */
    bool is_new = !earlier->hosts.count;
    const struct text_list stored = is_new ? (struct text_list){0} : earlier->kind_options;
    draft->hosts_follow_kind = kind_has_hosts(kind_of(draft)) && hosts != HOSTS_GIVEN &&
                               !draft->guard_only && (is_new || earlier->hosts_follow_kind);
    bool starts_afresh =
        is_new || (hosts == HOSTS_RENEWED && text_list_same(&stored, &draft->kind_options));
    SCOPED(text_list_clear) struct text_list before = {0};
    return kind_check_options(draft, error) &&
           (!draft->hosts_follow_kind ||
            ((starts_afresh || kind_list_hosts(earlier, &before, error)) &&
             move_hosts(draft, &before, error))) &&
           kind_check_new_options(draft, &stored, error);
}

static bool move_companion(const struct secret_record *secret, struct slice path,
                           struct text_list *moved)
{
    for (size_t i = 0; i < secret->hosts.count; i++) {
        const char *host = secret->hosts.items[i];
        struct pattern pattern;
        if (!pattern_parse(slice_of(host), PATTERN_SECRET, &pattern, ERROR_IGNORED) ||
            pattern.path.length)
            continue;
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
        size_t length = slice_of(host).length - slice_ends_with(slice_of(host), SLICE("/"));
        buffer_printf(&text, "%.*s/%.*s", (int)length, host, SLICE_ARGS(path));
        const char *joined = buffer_string(&text);
        if (text.failed || !text_list_add(moved, joined))
            return false;
    }
    return true;
}

/* The path of a companion that lies on one of the vendor's own hosts; else empty. */
static struct slice path_at_vendor(const struct secret_record *secret, const char *companion,
                                   char host[static AUTHORITY_TEXT_SIZE])
{
    struct slice path = slice_of(companion);
    bool at_vendor = slice_to_string(slice_cut(&path, '/'), host, AUTHORITY_TEXT_SIZE) &&
                     text_list_has(&secret->login.usual_hosts, host);
    return at_vendor ? path : SLICE("");
}

bool secret_draft_move_companions(struct secret_record *draft, bool is_replacing)
{
    SCOPED(text_list_clear) struct text_list old = draft->companions;
    draft->companions = (struct text_list){0};
    for (size_t i = 0; i < old.count; i++) {
        char host[AUTHORITY_TEXT_SIZE];
        struct slice path = path_at_vendor(draft, old.items[i], host);
        bool moves = is_replacing && path.length;
        bool stays = !is_replacing && (!path.length || text_list_has(&draft->hosts, host));
        if ((moves && !move_companion(draft, path, &draft->companions)) ||
            (stays && !text_list_add(&draft->companions, old.items[i])))
            return false;
    }
    return true;
}

bool secret_draft_check(const struct secret_record *draft, struct error *error)
{
    if (draft->hosts.count || draft->guard_only)
        return (!draft->env || variable_check_free(draft->env, error)) && kind_check(draft, error);
    if (draft->preset && !draft->login.usual_hosts.count)
        return error_set(error, "the preset %s has no host of its own: give --host", draft->preset);
    return error_set(error, "a secret needs a destination: give --host or --preset, or "
                            "--guard-only for one that is never sent");
}
