/* What a secret's body has beyond other records': a value, a preset, and settings that follow. */
#include "proxy/admin/secret_draft.h"
#include "proxy/admin/secret_value.h"
#include "proxy/api/record.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"

bool api_read_value(struct api_call *call, struct secret **value)
{
    return !api_body_member(call, "value") ||
           (*value = value_from_input(&call->secret, &call->error));
}

static bool check_value(struct api_call *call, struct secret **value, const char *name,
                        const struct secret_record *draft)
{
    struct error warning;
    return (cJSON_IsTrue(api_body_member(call, "as_is")) ||
            mistake_check_secret(value, kind_mistake_context(draft, name, 0), &call->error)) &&
           (secret_value_is_guardable(draft, *value, &warning) ||
            text_list_add(&call->warnings, warning.text) || error_no_memory(&call->error));
}

/* An option can stand for a second one, which is added as when it is typed. */
static bool add_implied_options(struct secret_record *draft, const struct secret_record *earlier)
{
    for (size_t i = 0, count = draft->kind_options.count; i < count; i++) {
        char name[KIND_OPTION_LENGTH_MAX];
        struct slice value = slice_of(draft->kind_options.items[i]);
        if (!text_list_has(&earlier->kind_options, value.data) &&
            slice_to_string(slice_cut(&value, '='), name, sizeof name) && value.length &&
            !kind_add_option(draft, name, value.data))
            return false;
    }
    return true;
}

static bool keeps_a_host(const struct secret_record *draft, const struct secret_record *earlier)
{
    for (size_t i = 0; i < earlier->hosts.count; i++) {
        if (text_list_has(&draft->hosts, earlier->hosts.items[i]))
            return true;
    }
    return false;
}

/* Hosts that are sent back as they were read are not given, and so still follow the kind. */
static bool follow_settings(struct api_call *call, struct secret_record *draft,
                            const struct secret_record *earlier)
{
    bool has_new_hosts = !text_list_same(&draft->hosts, &earlier->hosts);
    bool keeps_following = cJSON_IsTrue(api_body_member(call, "hosts_follow_kind"));
    if (!add_implied_options(draft, earlier) ||
        (has_new_hosts && !api_body_member(call, "companions") &&
         !secret_draft_move_companions(draft, !keeps_a_host(draft, earlier))))
        return error_no_memory(&call->error);
    return secret_draft_follow_kind(
        draft, earlier, has_new_hosts && !keeps_following ? HOSTS_GIVEN : HOSTS_UNTOUCHED,
        &call->error);
}

static bool set_settings(struct api_call *call, struct secret_record *draft)
{
    struct error *error = &call->error;
    if (cJSON_IsTrue(api_body_member(call, "guard_only")))
        secret_draft_drop_destinations(draft);
    const char *placeholder = api_body_text(call, "placeholder");
    SCOPED(secret_record_release) struct secret_record earlier = {0};
    return (record_copy(&secret_record_type, &earlier.record, &draft->record) ||
            error_no_memory(error)) &&
           (!placeholder || record_set_text(&draft->placeholder, placeholder, error)) &&
           api_patch_record(call, &draft->record) && follow_settings(call, draft, &earlier);
}

/* These two are read before the rest, and stay as they were chosen. */
static void drop_start(struct api_call *call)
{
    cJSON_DeleteItemFromObjectCaseSensitive(call->body, "preset");
    cJSON_DeleteItemFromObjectCaseSensitive(call->body, "kind");
}

static bool read_start(struct api_call *call, struct secret_start *start)
{
    static const char *const keys[] = {"preset", "kind"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const cJSON *member = api_body_member(call, keys[i]);
        if (member && !cJSON_IsString(member) && !cJSON_IsNull(member))
            return error_set(&call->error, "\"%s\" must be a string", keys[i]);
    }
    const char *variable = api_body_text(call, "env");
    *start = (struct secret_start){
        cJSON_IsNull(api_body_member(call, "preset")) ? "none" : api_body_text(call, "preset"),
        api_body_text(call, "kind"), variable ? variable : api_body_text(call, "name"),
        cJSON_IsTrue(api_body_member(call, "guard_only"))};
    return true;
}

static bool configure(struct api_call *call, const struct preset *preset,
                      struct secret_record *secret)
{
    return (!preset || preset_apply(preset, secret, &call->error)) && set_settings(call, secret) &&
           secret_draft_check(secret, &call->error);
}

/* The settings are read twice, since the value is checked by them, and the record made from it. */
bool api_read_new_secret(struct api_call *call, struct secret **value, struct secret_record *secret)
{
    struct error *error = &call->error;
    const char *name = api_body_text(call, "name");
    struct secret_start start = {0};
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    const struct preset *preset = NULL;
    const char *kind = NULL;
    if (!record_check_name("secret", name, error) || !read_start(call, &start) ||
        (secret_start_needs_presets(&start) &&
         !preset_list_load(&preset_list, home_path(call->home), error)) ||
        !secret_start_choose_preset(&start, &preset_list, &preset, error) ||
        (preset && !preset_check_patterns(preset, error)) ||
        !secret_start_choose_kind(&start, preset, &kind, error))
        return false;
    drop_start(call);
    SCOPED(secret_record_release) struct secret_record draft = {0};
    return record_set_text(&draft.kind, kind, error) && configure(call, preset, &draft) &&
           check_value(call, value, name, &draft) &&
           secret_record_init(secret, name, kind, *value, clock_wall_ms(), error) &&
           configure(call, preset, secret);
}

/* To change the preset's name alone would drop its list of minting calls, and set nothing. */
static bool check_start_stays(struct api_call *call, const struct secret_record *secret)
{
    struct secret_start start = {0};
    if (!read_start(call, &start))
        return false;
    if (start.preset && !text_equal(start.preset, secret->preset ? secret->preset : "none"))
        return error_set(&call->error, "its \"preset\" cannot change, since it was made from that");
    return !api_body_member(call, "kind") ||
           kind_find(start.kind, ERROR_IGNORED) == kind_of(secret) ||
           error_set(&call->error, "its \"kind\" cannot change, since its value was made for that");
}

bool api_patch_secret(struct api_call *call, struct secret **value, struct secret_record *draft)
{
    if (!check_start_stays(call, draft))
        return false;
    drop_start(call);
    if (!set_settings(call, draft))
        return false;
    return !*value ||
           (check_value(call, value, draft->record.name, draft) &&
            (!record_is_expired(draft->expires_ms, clock_wall_ms()) ||
             text_list_add(&call->warnings, "it is still expired; a \"ttl\" renews it") ||
             error_no_memory(&call->error)));
}
