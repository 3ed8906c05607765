#include "proxy/environment/credentials.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/environment/formats.h"
#include "proxy/environment/logins.h"
#include "proxy/store/home.h"
#include "proxy/store/records.h"
#include "tokenizer/base/duration.h"

enum {
    /* Linux starts no program with many more, and looking for repeats takes their square. */
    MEMBERS_MAX = 20000
};

void credentials_release(struct credentials *credentials)
{
    environment_release(&credentials->environment);
    public_ca_release(&credentials->ca);
    text_list_clear(&credentials->warnings);
}

/* No quoting holds a line break in every format, and an escape sequence would reach a terminal. */
static bool check_variables(const struct environment *environment, struct error *error)
{
    for (size_t i = 0; i < environment->count; i++) {
        const struct variable *variable = &environment->items[i];
        if (!variable_check_name(slice_of(variable->name), error))
            return false;
        for (struct slice rest = slice_of(variable->value); rest.length;) {
            if (!text_is_printable(slice_cut(&rest, '\t')))
                return error_set(error, "the value of %s is not one line of text", variable->name);
        }
    }
    return true;
}

/* Writing */

static bool make_environment(struct environment *environment, const struct agent_record *agent,
                             const struct secret_records *secrets, const struct destination *proxy,
                             const char *folder, struct error *error)
{
    const struct environment_plan plan = {.agent = agent->record.name,
                                          .key = agent->keyless ? NULL : agent->key,
                                          .proxy = proxy->host,
                                          .port = proxy->port,
                                          .tls = proxy->scheme == SCHEME_HTTPS,
                                          .trust_folder = folder};
    return environment_add_proxy(environment, &plan, error) &&
           environment_add_secrets(environment, secrets, folder, error) &&
           check_variables(environment, error);
}

bool credentials_get_environment(struct environment *environment, struct store_txn *txn,
                                 const struct agent_record *agent, const struct destination *proxy,
                                 const char *folder, struct error *error)
{
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    return secret_records_get(txn, &agent->secrets, &secrets, error) &&
           make_environment(environment, agent, &secrets, proxy, folder, error);
}

static bool note_expiries(struct text_list *warnings, const struct agent_record *agent,
                          const struct ca_root *root, struct error *error)
{
    struct error warning;
    if (record_is_expired(agent->expires_ms, clock_wall_ms())) {
        error_set(&warning, "the agent %s has expired", agent->record.name);
        if (!text_list_append(warnings, warning.text))
            return error_no_memory(error);
    }
    return home_ca_is_lasting(root, &warning) || text_list_append(warnings, warning.text) ||
           error_no_memory(error);
}

static void write_object(struct json_writer *json, const struct agent_record *agent,
                         const struct credentials *credentials)
{
    const struct environment *environment = &credentials->environment;
    char expiry[MOMENT_TEXT_SIZE];
    moment_format(agent->expires_ms, expiry);
    json_open(json, NULL, '{');
    json_string(json, "agent", agent->record.name);
    json_string(json, "expires", agent->expires_ms ? expiry : NULL);
    environment_write_json(json, "variables", environment);
    json_open(json, "files", '{');
    for (size_t i = 0; i < environment->count; i++) {
        if (environment->items[i].content)
            json_string(json, environment->items[i].name, environment->items[i].content);
    }
    json_close(json, '}');
    json_slice(json, "ca", buffer_view(&credentials->ca.pem));
    json_string(json, "ca_sha256", credentials->ca.fingerprint);
    json_open(json, "warnings", '[');
    for (size_t i = 0; i < credentials->warnings.count; i++)
        json_string(json, NULL, credentials->warnings.items[i]);
    json_close(json, ']');
    json_close(json, '}');
}

bool credentials_write(struct json_writer *json, struct store_txn *txn,
                       const struct agent_record *agent, const struct destination *proxy,
                       struct error *error)
{
    SCOPED(credentials_release) struct credentials all = {0};
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    SCOPED(ca_root_free) struct ca_root *root = home_get_ca(txn, error);
    if (!root || !public_ca_of(&all.ca, root, error) ||
        !secret_records_get(txn, &agent->secrets, &secrets, error) ||
        !make_environment(&all.environment, agent, &secrets, proxy, AGENT_FOLDER, error) ||
        !note_expiries(&all.warnings, agent, root, error) ||
        !environment_note_expired(&secrets, &all.warnings, error))
        return false;
    write_object(json, agent, &all);
    return !json->out->failed || error_set(error, "the agent's credentials are too long");
}

struct handout handout_of(const char *way, const struct destination *proxy)
{
    struct handout handout;
    (void)snprintf(handout.summary, sizeof handout.summary, "%s proxy=%s", way,
                   proxy_url_of(proxy).text);
    return handout;
}

/* Reading. Members that a later version may add are passed over. */

/* cJSON does not wipe what it frees, and some of the variables hold the agent's key. */
static void wipe_and_free(cJSON **object)
{
    const cJSON *variables = cJSON_GetObjectItemCaseSensitive(*object, "variables");
    for (cJSON *item = variables ? variables->child : NULL; item; item = item->next) {
        if (item->valuestring)
            explicit_bzero(item->valuestring, strlen(item->valuestring));
    }
    json_free(object);
}

/* `type` is cJSON_Object or cJSON_Array. NULL unless it is that, and holds only strings. */
static const cJSON *find_strings(const cJSON *object, const char *key, int type,
                                 struct error *error)
{
    const cJSON *found = cJSON_GetObjectItemCaseSensitive(object, key);
    bool is_sound = found && found->type == type && cJSON_GetArraySize(found) <= MEMBERS_MAX;
    for (const cJSON *item = is_sound ? found->child : NULL; item; item = item->next)
        is_sound = is_sound && cJSON_IsString(item);
    if (!is_sound)
        error_set(error, "\"%s\" is missing, or is not up to %d strings", key, MEMBERS_MAX);
    return is_sound ? found : NULL;
}

static bool read_environment(struct environment *environment, const cJSON *object,
                             struct error *error)
{
    const cJSON *variables = find_strings(object, "variables", cJSON_Object, error);
    const cJSON *files = variables ? find_strings(object, "files", cJSON_Object, error) : NULL;
    if (!files)
        return false;
    for (const cJSON *item = variables->child; item; item = item->next) {
        if (!environment_add(environment, item->string, item->valuestring, error))
            return false;
    }
    for (const cJSON *item = files->child; item; item = item->next) {
        struct variable *variable = environment_find(environment, item->string);
        if (!variable)
            return error_set(error, "no variable names one of the files");
        if (!record_set_text(&variable->content, item->valuestring, error))
            return false;
    }
    /* Without this one, the agent would go round the proxy, and nothing would say so. */
    return (environment_find(environment, "https_proxy") ||
            error_set(error, "https_proxy is missing")) &&
           check_variables(environment, error);
}

static bool read_warnings(struct text_list *warnings, const cJSON *object, struct error *error)
{
    const cJSON *list = find_strings(object, "warnings", cJSON_Array, error);
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        if (!text_list_append(warnings, item->valuestring))
            return error_no_memory(error);
    }
    return list != NULL;
}

static struct slice text_at(const cJSON *object, const char *key)
{
    return slice_of(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key)));
}

bool credentials_read(struct credentials *credentials, struct slice text, struct error *error)
{
    SCOPED(wipe_and_free) cJSON *object = cJSON_ParseWithLength(text.data, text.length);
    return ((cJSON_IsObject(object) || error_set(error, "they are not a JSON object")) &&
            read_environment(&credentials->environment, object, error) &&
            public_ca_set(&credentials->ca, text_at(object, "ca"), text_at(object, "ca_sha256"),
                          error) &&
            read_warnings(&credentials->warnings, object, error)) ||
           error_prefix(error, "the agent's credentials cannot be used");
}
