#include "proxy/run/preset.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/admin/admin.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/environment/logins.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/record.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/preset/gateway.h"
#include "proxy/store/records.h"
#include "tokenizer/credential/credential.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

struct key_search {
    struct run_preset *run;
    const struct run_plan *plan;
    struct store_txn *txn;
    const struct secret_records *held;
    struct error *error;
};

void run_preset_release(struct run_preset *run)
{
    text_list_clear(&run->key_secrets);
    text_list_clear(&run->gateway_variables);
}

static const char *variable_of(const struct preset_key *key)
{
    return key->variable ? key->variable : key->secret;
}

static bool fills(const struct secret_record *secret, const char *variable)
{
    for (size_t i = 0; i < secret->login.env.count; i++) {
        struct slice assignment = slice_of(secret->login.env.items[i]);
        if (slice_equal(slice_cut(&assignment, '='), slice_of(variable)) &&
            !environment_withholds(secret, slice_of(variable)))
            return true;
    }
    return text_equal(secret->env, variable) || text_equal(secret->record.name, variable);
}

/* `*is_served` says that one of them goes to this vendor, perhaps under another variable. */
static const struct secret_record *find_held(const struct key_search *search,
                                             const struct preset_key *key,
                                             const struct preset *vendor, bool *is_served)
{
    for (size_t i = 0; i < search->held->count; i++) {
        const struct secret_record *secret = &search->held->items[i];
        if (fills(secret, key->secret) || fills(secret, variable_of(key)))
            return secret;
        *is_served |= vendor && vendor->secret.hosts.count &&
                      text_list_has(&secret->hosts, vendor->secret.hosts.items[0]);
    }
    return NULL;
}

/*
 * A key from the environment keeps its placeholder from run to run. A coding agent asks its user
 * about each key that it has not seen, and its history quotes the earlier placeholder.
 */
static bool keep_placeholder(const struct private_home *home, struct secret_record *secret,
                             const struct secret *value, struct error *error)
{
    char name[NAME_MAX + 1];
    (void)snprintf(name, sizeof name, "%s.placeholder", secret->record.name);
    SCOPED(buffer_release) struct buffer earlier = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
    private_home_read(home, HOME_GIVEN, name, &earlier);
    if (buffer_length(&earlier) == strlen(secret->placeholder) &&
        slice_starts_with(buffer_view(&earlier), shape_prefix(value)))
        return record_set_text(&secret->placeholder, buffer_string(&earlier), error);
    return private_home_write(home, HOME_GIVEN, name, slice_of(secret->placeholder), error);
}

/* `url` is empty if no gateway is named. */
static bool configure(struct secret_record *secret, const struct preset_key *key,
                      const struct preset *vendor, struct slice url, struct error *error)
{
    if (!preset_apply(vendor, secret, error))
        return false;
    if (!url.length)
        return true;
    if (!gateway_bind(secret, &(struct field){slice_of(key->base_url), url}, error))
        return false;
    text_list_clear(&secret->login.env_elsewhere); /* The command inherits the variable. */
    return true;
}

static bool check_key(const struct preset_key *key, const struct preset *vendor, struct slice url,
                      struct slice *text, struct error *error)
{
    SCOPED(secret_record_release) struct secret_record draft = {0};
    if (!configure(&draft, key, vendor, url, error))
        return false;
    /* A model on one's own computer takes any word for a key, and people give it "none". */
    struct error cause;
    return mistake_check_text(
               text, kind_mistake_context(&draft, key->secret, url.length ? MISTAKE_SAMPLE : 0),
               &cause) ||
           error_set(error,
                     "%s; correct or unset the variable, or store the key with 'coatcheck secret "
                     "add %s --as-is'",
                     cause.text, key->secret);
}

static bool take_from_environment(const struct key_search *search, const struct preset_key *key,
                                  const struct preset *vendor, struct slice text)
{
    struct error *error = search->error;
    const char *url = key->base_url ? getenv(key->base_url) : NULL;
    if (!check_key(key, vendor, slice_of(url), &text, error))
        return false;
    SCOPED(secret_free) struct secret *value = secret_new(text);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!value)
        return error_no_memory(error);
    if (!secret_record_init(&secret, key->secret, NULL, value, clock_wall_ms(), error) ||
        !configure(&secret, key, vendor, slice_of(url), error) ||
        (search->plan->sandbox.isolated &&
         !keep_placeholder(&search->plan->private_home, &secret, value, error)))
        return false;
    if (!secret_check(&secret, error) || !secret_check_against_stored(search->txn, &secret, error))
        return false;
    return (record_append(&secret_record_type, &search->run->overlay->secrets.all,
                          &secret.record) &&
            (!url || text_list_add(&search->run->gateway_variables, key->base_url))) ||
           error_no_memory(error);
}

/* A name that no secret has is passed over. */
static bool load_named(struct store_txn *txn, const char *name, struct secret_records *secrets,
                       struct error *error)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    bool is_found = false;
    return record_find(&secret_record_type, txn, name, &secret.record, &is_found, error) &&
           (!is_found || record_append(&secret_record_type, &secrets->all, &secret.record) ||
            error_no_memory(error));
}

/* The static secret whose whole value, or whose placeholder, this is; or NULL. */
static const struct secret_record *find_by_value(const struct secret_records *secrets,
                                                 struct slice text)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        if ((!secret->kind || text_equal(secret->kind, static_kind.name)) &&
            (secret_equal_bytes(secret->value, text) ||
             slice_equal(text, slice_of(secret->placeholder))))
            return secret;
    }
    return NULL;
}

/* `*name` is the name of the secret that serves as the key, or "". It may point into `stored`. */
static bool find_key(const struct key_search *search, const struct preset_key *key,
                     struct secret_records *stored, const char **name)
{
    const struct preset *vendor =
        key->preset ? preset_list_find(&search->plan->preset_list, key->preset) : NULL;
    if (key->preset && !(vendor && vendor->has_secret))
        return error_set(search->error, "there is no preset %s for secrets", key->preset);
    bool is_served = false;
    const struct secret_record *secret = find_held(search, key, vendor, &is_served);
    if (secret || is_served) {
        *name = secret ? secret->record.name : "";
        return true;
    }
    if (!load_named(search->txn, key->secret, stored, search->error))
        return false;
    secret = stored->count ? &stored->items[0] : NULL;
    /* A value that is registered keeps its limits, under whatever name it comes. */
    struct slice whole = slice_of(getenv(key->secret));
    struct slice given = slice_trim_space(whole);
    if (!secret && given.length) {
        if (!secret_records_load(search->txn, stored, search->error))
            return false;
        secret = find_by_value(stored, whole);
        secret = secret ? secret : find_by_value(stored, given);
    }
    if (secret && (secret->guard_only || secret->captured.agent))
        return true;
    if (secret) {
        *name = secret->record.name;
        return text_list_add(&search->run->overlay->grants, *name) ||
               error_no_memory(search->error);
    }
    if (!vendor || !given.length)
        return true;
    *name = key->secret;
    return take_from_environment(search, key, vendor, given);
}

bool run_preset_find_keys(struct run_preset *run, const struct run_plan *plan,
                          const struct home *home, const struct text_list *held,
                          struct error *error)
{
    const struct preset_run *preset = plan->preset ? &plan->preset->run : NULL;
    if (!preset || !preset->key_count)
        return true;
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    for (size_t i = 0; txn && i < held->count; i++) {
        if (!load_named(txn, held->items[i], &secrets, error))
            return false;
    }
    const struct key_search search = {run, plan, txn, &secrets, error};
    for (size_t i = 0; txn && i < preset->key_count; i++) {
        SCOPED(secret_records_release) struct secret_records stored = {0};
        const char *name = "";
        bool is_filled = false; /* by an earlier key for the same variable */
        for (size_t k = 0; k < i; k++)
            is_filled |= run->key_secrets.items[k][0] &&
                         text_equal(variable_of(&preset->keys[k]), variable_of(&preset->keys[i]));
        if (!is_filled && !find_key(&search, &preset->keys[i], &stored, &name))
            return error_prefix(error, "the key %s", preset->keys[i].secret);
        if (!text_list_append(&run->key_secrets, name))
            return error_no_memory(error);
    }
    return txn != NULL;
}

/*
 * Its id, such as codex.2, tells a reader of the log where it came from, and is the same in each
 * run.
 */
static bool name_record(struct record *record, const struct preset *preset, size_t number,
                        struct error *error)
{
    char id[RECORD_NAME_LENGTH_MAX + 1];
    (void)snprintf(id, sizeof id, "%.100s.%zu", preset->name, number);
    return record_set_text(&record->name, id, error);
}

static bool add_rule(struct overlay *overlay, const struct preset *preset, enum rule_action action,
                     const struct preset_rule *wanted, struct error *error)
{
    SCOPED(rule_record_release) struct rule_record rule = {0};
    if (!rule_record_init(&rule, action, wanted->pattern, clock_wall_ms(), error) ||
        !name_record(&rule.record, preset, overlay->rules.count + 1, error) ||
        !record_set_text(&rule.agent, overlay->agent, error))
        return false;
    rule.mask_leaks = wanted->mask_leaks;
    return (text_list_add_all(&rule.methods, &wanted->methods) &&
            record_append(&rule_record_type, &overlay->rules.all, &rule.record)) ||
           error_no_memory(error);
}

static bool add_capture(struct overlay *overlay, const struct preset *preset,
                        const struct preset_capture *wanted, struct error *error)
{
    SCOPED(capture_record_release) struct capture_record capture = {0};
    return preset_make_login(wanted, overlay->login_holder, &capture, error) &&
           name_record(&capture.record, preset, overlay->captures.count + 1, error) &&
           (record_append(&capture_record_type, &overlay->captures.all, &capture.record) ||
            error_no_memory(error));
}

bool run_preset_add_rules(struct run_preset *run, const struct run_plan *plan, struct error *error)
{
    const struct preset *preset = plan->preset;
    struct overlay *overlay = run->overlay;
    if (!preset_add_vendors(overlay, error))
        return false;
    if (!preset)
        return true;
    char holder[sizeof LOGIN_HOLDER_PREFIX + RECORD_NAME_LENGTH_MAX];
    (void)snprintf(holder, sizeof holder, LOGIN_HOLDER_PREFIX "%s", preset->name);
    bool added = record_set_text(&overlay->login_holder, holder, error) &&
                 ((text_list_add_all(&overlay->quiet, &preset->run.quiet) &&
                   text_list_add_all(&overlay->quiet, &preset->run.deny)) ||
                  error_no_memory(error));
    for (size_t i = 0; added && i < preset->rule_count; i++)
        added = add_rule(overlay, preset, RULE_ALLOW, &preset->rules[i], error);
    for (size_t i = 0; added && i < preset->run.deny.count; i++)
        added = add_rule(overlay, preset, RULE_DENY,
                         &(struct preset_rule){.pattern = preset->run.deny.items[i]}, error);
    /*
     * With no home of its own, an agent would save placeholders over the user's real login. A named
     * agent outlives the run, so the captures that are stored for it still hold.
     */
    overlay->keeps_real_login = !plan->sandbox.isolated;
    for (size_t i = 0;
         added && (plan->sandbox.isolated || !plan->agent) && i < preset->run.capture_count; i++)
        added = add_capture(overlay, preset, &preset->run.captures[i], error);
    return added || error_prefix(error, "the preset %s", preset->name);
}

static bool give_file(const struct private_home *home, struct slice file, const char *placeholder,
                      struct error *error)
{
    char name[PATH_MAX];
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    if (!slice_to_string(slice_cut(&file, '='), name, sizeof name))
        return error_set(error, "a path is too long");
    buffer_append(&text, file);
    buffer_replace(&text, SLICE(PRESET_PLACEHOLDER_MARK), slice_of(placeholder));
    return (!text.failed || error_no_memory(error)) &&
           private_home_give(home, name, buffer_view(&text), false, error);
}

bool run_preset_give_keys(const struct run_preset *run, const struct run_plan *plan,
                          const struct snapshot *snapshot, struct environment *environment,
                          struct error *error)
{
    for (size_t i = 0; i < run->key_secrets.count; i++) {
        const struct preset_key *key = &plan->preset->run.keys[i];
        const struct secret_record *secret =
            snapshot_secret(snapshot, slice_of(run->key_secrets.items[i]));
        if (!secret)
            continue;
        if (!environment_offer(environment, variable_of(key), secret->placeholder, error))
            return false;
        for (size_t k = 0; plan->sandbox.isolated && k < key->files.count; k++) {
            if (!give_file(&plan->private_home, slice_of(key->files.items[k]), secret->placeholder,
                           error))
                return false;
        }
    }
    return true;
}
