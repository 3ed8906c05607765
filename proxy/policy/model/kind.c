#include "proxy/policy/model/kind.h"

#include <string.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind_aws.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/swap/slot.h"

const struct kind *kind_of(const struct secret_record *secret)
{
    const struct kind *kind = kind_find(secret->kind, ERROR_IGNORED);
    return kind ? kind : &static_kind;
}

bool kind_has_hosts(const struct kind *kind)
{
    return kind == &aws_kind;
}

bool kind_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                     struct error *error)
{
    return kind_of(secret) != &aws_kind || aws_list_hosts(secret, hosts, error);
}

static bool add_value(struct secret_record *secret, const char *name, struct slice value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(strlen(name) + value.length + 2);
    buffer_printf(&line, "%s=%.*s", name, SLICE_ARGS(value));
    const char *text = buffer_string(&line);
    return !line.failed && text_list_add(&secret->kind_options, text);
}

bool kind_add_option(struct secret_record *secret, const char *name, const char *value)
{
    struct slice implied =
        kind_of(secret) == &aws_kind ? aws_implied_value(slice_of(name), value) : SLICE("");
    return add_value(secret, name, slice_of(value)) &&
           (!implied.length || add_value(secret, name, implied));
}

/* A client secret or a signed assertion is sent to this URL, so it must be over TLS. */
static bool check_url(const char *url, struct error *error)
{
    struct slice text = slice_of(url);
    struct destination destination;
    struct slice authority, target;
    return (text.length <= KIND_OPTION_LENGTH_MAX && text_is_visible(text) &&
            url_parse(text, &destination, &authority, &target) &&
            destination.scheme == SCHEME_HTTPS) ||
           error_set(error, "expected an https:// URL, with no user, space or fragment");
}

bool kind_check_options(const struct secret_record *secret, struct error *error)
{
    const struct kind *kind = kind_of(secret);
    for (size_t i = 0; i < secret->kind_options.count; i++) {
        struct slice value = slice_of(secret->kind_options.items[i]);
        struct slice name = slice_cut(&value, '=');
        const struct kind_option *option = kind->options;
        while (option && option->name && !slice_equal(slice_of(option->name), name))
            option++;
        if (!option || !option->name)
            return error_set(error, "a secret of the kind %s takes no --%.*s", kind->name,
                             SLICE_ARGS(name));
        if (!value.length)
            return error_set(error, "--%s cannot be empty", option->name);
        if ((option->is_url && !check_url(value.data, error)) ||
            (option->check && !option->check(value.data, error)))
            return error_prefix(error, "--%s", option->name);
    }
    for (const struct kind_option *option = kind->options; option && option->name; option++) {
        if (option->required && !kind_option_at(&secret->kind_options, option->name, 0))
            return error_set(error, "a secret of the kind %s needs --%s", kind->name, option->name);
    }
    return true;
}

bool kind_check_new_options(const struct secret_record *secret, const struct text_list *stored,
                            struct error *error)
{
    for (size_t i = 0; kind_of(secret) == &aws_kind && i < secret->kind_options.count; i++) {
        struct slice value = slice_of(secret->kind_options.items[i]);
        struct slice name = slice_cut(&value, '=');
        if (!text_list_has(stored, secret->kind_options.items[i]) &&
            !aws_check_new_option(secret, name, value.data, error))
            return error_prefix(error, "--%.*s", SLICE_ARGS(name));
    }
    return true;
}

static bool check_slots(const struct kind *kind, const struct text_list *slots, struct error *error)
{
    bool is_one_header = false;
    for (size_t i = 0; (kind->request_token || kind->always_injects) && i < slots->count; i++) {
        struct slot slot;
        if (!slot_parse(slice_of(slots->items[i]), &slot, error))
            continue;
        if (kind->request_token && slot.kind == SLOT_WEBSOCKET)
            return error_set(error, "a minted token cannot go into a WebSocket message");
        is_one_header = slots->count == 1 && slot.kind == SLOT_HEADER;
    }
    return !kind->always_injects || is_one_header ||
           error_set(error,
                     "a secret of the kind %s signs into one header: name it, as in "
                     "--in header:X-Signature",
                     kind->name);
}

bool kind_check(const struct secret_record *secret, struct error *error)
{
    const struct kind *kind = kind_find(secret->kind, error);
    if (!kind || !kind_check_options(secret, error))
        return false;
    return secret->guard_only ||
           ((!kind->check_options || kind->check_options(&secret->kind_options, error)) &&
            check_slots(kind, &secret->slots, error) &&
            (kind != &aws_kind || aws_check(secret, error)));
}

bool kind_add_variables(const struct secret_record *secret, struct text_list *variables)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    if (kind_of(secret)->append_variables)
        kind_of(secret)->append_variables(&secret->kind_options, secret->placeholder, &lines);
    for (struct slice rest = buffer_view(&lines); rest.length;) {
        char line[2 * KIND_OPTION_LENGTH_MAX];
        if (!slice_to_string(slice_cut(&rest, '\n'), line, sizeof line) ||
            !text_list_add(variables, line))
            return false;
    }
    return !lines.failed;
}

struct mistake_context kind_mistake_context(const struct secret_record *secret, const char *name,
                                            unsigned excused)
{
    return (struct mistake_context){
        .name = name,
        .kind = secret->kind ? kind_of(secret) : NULL,
        .slots = &secret->slots,
        .has_preset = secret->preset != NULL,
        .guard_only = secret->guard_only,
        .excused = excused,
    };
}

bool kind_key_read(struct kind_key *key, const struct secret_record *secret,
                   const struct secret *value, struct error *error)
{
    *key = (struct kind_key){
        .kind = kind_find(secret->kind, error),
        .options = &secret->kind_options,
        .slots = &secret->slots,
        .placeholder = secret->placeholder,
        .record = secret,
    };
    return key->kind && credential_parse(key, value, error) &&
           (!key->token_url || check_url(key->token_url, error) ||
            error_prefix(error, "the value's \"token_uri\""));
}

struct secret *kind_accept(const struct secret_record *secret, const struct secret *given,
                           int64_t now_ms, struct error *error)
{
    SCOPED(secret_free) struct secret *value = credential_accept(kind_of(secret), given, error);
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (!value || !kind_key_read(&key, secret, value, error))
        return NULL;
    if (!record_is_expired(key.expires_ms, now_ms))
        return secret_retain(value);
    char moment[MOMENT_TEXT_SIZE];
    moment_format(key.expires_ms, moment);
    error_set(error, "the value has expired: it says that it lasted until %s", moment);
    return NULL;
}

int64_t kind_value_expiry_ms(const struct secret_record *secret)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    bool is_read =
        kind_of(secret)->read && kind_key_read(&key, secret, secret->value, ERROR_IGNORED);
    return is_read ? key.expires_ms : 0;
}
