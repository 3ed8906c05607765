#include "proxy/policy/snapshot/overlay.h"

#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/record_codec.h"
#include "proxy/policy/snapshot/tables.h"

void overlay_release(struct overlay *overlay)
{
    text_list_clear(&overlay->preset_rules);
    for (size_t i = 0; i < overlay->vendor_count; i++) {
        free(overlay->vendors[i].preset);
        text_list_clear(&overlay->vendors[i].hosts);
        text_list_clear(&overlay->vendors[i].rules);
        free(overlay->vendors[i].login_path);
        minting_list_release(&overlay->vendors[i].minting);
    }
    text_list_clear(&overlay->uploads);
    free(overlay->agent);
    secret_records_release(&overlay->secrets);
    text_list_clear(&overlay->grants);
    rule_records_release(&overlay->rules);
    capture_records_release(&overlay->captures);
    free(overlay->login_holder);
    text_list_clear(&overlay->quiet);
    *overlay = (struct overlay){0};
}

bool overlay_find_preset(const struct overlay *overlay, const struct destination *destination,
                         char name[static RECORD_NAME_LENGTH_MAX + 1])
{
    for (size_t i = 0; overlay && i < overlay->preset_rules.count; i++) {
        struct slice rule = slice_of(overlay->preset_rules.items[i]);
        struct slice preset = slice_cut(&rule, ' ');
        struct pattern pattern;
        struct error ignored;
        if (pattern_parse(rule, PATTERN_ALLOW, &pattern, &ignored) &&
            pattern_covers(&pattern, destination))
            return slice_to_string(preset, name, RECORD_NAME_LENGTH_MAX + 1);
    }
    return false;
}

bool overlay_is_quiet(const struct overlay *overlay, const struct destination *destination,
                      struct slice target)
{
    for (size_t i = 0; overlay && i < overlay->quiet.count; i++) {
        struct pattern pattern;
        struct error ignored;
        if (pattern_parse(slice_of(overlay->quiet.items[i]), PATTERN_DENY, &pattern, &ignored) &&
            pattern_matches(&pattern, destination, target))
            return true;
    }
    return false;
}

static const struct secret_record *find_secret(const struct secret_records *secrets,
                                               const char *name)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (text_equal(secrets->items[i].record.name, name))
            return &secrets->items[i];
    }
    return NULL;
}

static bool add_secrets(const struct overlay *overlay, struct secret_records *secrets,
                        struct agent_record *agent)
{
    /* The operator may have removed or closed a secret since the run began. */
    for (size_t i = 0; i < overlay->grants.count; i++) {
        const struct secret_record *stored = find_secret(secrets, overlay->grants.items[i]);
        if (stored && !stored->guard_only && !text_list_add(&agent->secrets, stored->record.name))
            return false;
    }
    for (size_t i = 0; i < overlay->secrets.count; i++) {
        const struct record *secret = &overlay->secrets.items[i].record;
        if (!find_secret(secrets, secret->name) &&
            !(RECORDS_APPEND(&secret_record_type, secrets, secret) &&
              text_list_add_all(&secrets->items[secrets->count - 1].returned_by,
                                &agent->returned_by) &&
              text_list_add(&agent->secrets, secret->name)))
            return false;
    }
    if (overlay->secrets.count)
        qsort(secrets->items, secrets->count, sizeof *secrets->items, text_order);
    return true;
}

static bool is_copy(const struct overlay *overlay, const struct capture_record *stored)
{
    for (size_t i = 0; i < overlay->captures.count; i++) {
        struct capture_record own = overlay->captures.items[i];
        own.agent = stored->agent;
        if (capture_record_same(&own, stored))
            return true;
    }
    return false;
}

/* `allow --preset` stores the captures of a preset. In a run of it, the run's own take their place.
 */
static void drop_copies(const struct overlay *overlay, struct capture_records *captures)
{
    size_t kept = 0;
    for (size_t i = 0; i < captures->count; i++) {
        if (is_copy(overlay, &captures->items[i]))
            capture_record_release(&captures->items[i]);
        else
            captures->items[kept++] = captures->items[i];
    }
    captures->count = kept;
}

static bool add_records(struct snapshot *snapshot, struct agent_record *agent)
{
    const struct overlay *overlay = snapshot->overlay;
    agent->strict |= overlay->strict;
    agent->ask_unlisted |= overlay->ask_unlisted;
    bool added = add_secrets(overlay, &snapshot->secret_records, agent);
    for (size_t i = 0; added && i < overlay->rules.count; i++)
        added = RECORDS_APPEND(&rule_record_type, &snapshot->rule_records,
                               &overlay->rules.items[i].record);
    drop_copies(overlay, &snapshot->capture_records);
    for (size_t i = 0; added && !overlay->keeps_real_login && i < overlay->captures.count; i++)
        added = RECORDS_APPEND(&capture_record_type, &snapshot->capture_records,
                               &overlay->captures.items[i].record);
    return added;
}

/* If the agent was removed, nothing is added, and its command is shut out like any other. */
bool overlay_apply(struct snapshot *snapshot, struct error *error)
{
    const char *name = snapshot->overlay ? snapshot->overlay->agent : NULL;
    for (size_t i = 0; name && i < snapshot->agent_records.count; i++) {
        struct agent_record *agent = &snapshot->agent_records.items[i];
        if (text_equal(agent->record.name, name))
            return add_records(snapshot, agent) || error_set(error, "out of memory");
    }
    return true;
}
