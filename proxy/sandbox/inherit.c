#include "proxy/sandbox/inherit.h"

#include <string.h>
#include <unistd.h>

#include "tokenizer/scan/scan.h"
#include "tokenizer/shape.h"

enum {
    VARIABLE_MAX = 1024 * 1024
};

/* A value that is too short to tell from ordinary text counts only if it is the whole variable. */
static void replace(struct buffer *text, const struct secret *secret, const char *placeholder)
{
    struct slice value = secret_expose(secret);
    struct slice rest = buffer_view(text);
    if (shape_is_guardable(secret) ? !slice_contains(rest, value) : !slice_equal(rest, value))
        return;
    struct buffer replaced = BUFFER_UP_TO(VARIABLE_MAX);
    for (size_t at = 0; (at = slice_find(rest, value)) < rest.length;) {
        buffer_append(&replaced, slice_take(rest, at));
        buffer_append_text(&replaced, placeholder);
        rest = slice_drop(rest, at + value.length);
    }
    buffer_append(&replaced, rest);
    buffer_release(text);
    *text = replaced;
}

static bool scrub(struct buffer *text, const struct snapshot *snapshot)
{
    const struct secret_records *secrets = snapshot_secrets(snapshot);
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        const struct secret *value = snapshot_secret_value(snapshot, slice_of(secret->record.name));
        if (value) /* The parts of any other kind are only masked. */
            replace(text, value, secret->placeholder);
    }
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot)};
    return !text->failed && (!buffer_length(text) || scan_mask(&rules, buffer_bytes(text),
                                                               buffer_length(text)) != SCAN_FAILED);
}

/* Our own settings, and a proxy that some clients would prefer to ours. */
static bool is_dropped(struct slice name)
{
    return slice_starts_with(name, SLICE("COATCHECK_")) ||
           slice_equal_nocase(name, SLICE("all_proxy"));
}

static bool inherit(struct environment *environment, const char *variable,
                    const struct snapshot *snapshot, const struct veil *veil, struct error *error)
{
    const char *equals = strchr(variable, '=');
    if (!equals)
        return true;
    const struct slice given_name = {variable, (size_t)(equals - variable)};
    if (is_dropped(given_name) || (veil && veil_drops_variable(veil, given_name, equals + 1)))
        return true;
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(VARIABLE_MAX);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VARIABLE_MAX);
    buffer_append(&name, given_name);
    buffer_append_text(&value, equals + 1);
    if (!scrub(&value, snapshot))
        return error_set(error, "cannot search the environment for secrets");
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot)};
    return scan_text(&rules, given_name) != SCAN_CLEAN ||
           environment_offer(environment, buffer_string(&name), buffer_string(&value), error);
}

bool inherit_variables(struct environment *environment, const struct snapshot *snapshot,
                       const struct veil *veil, struct error *error)
{
    for (char **variable = environ; *variable; variable++) {
        if (!inherit(environment, *variable, snapshot, veil, error))
            return false;
    }
    return true;
}

bool inherit_arguments(struct text_list *arguments, const char *const *given,
                       const struct snapshot *snapshot, struct error *error)
{
    for (; *given; given++) {
        SCOPED(buffer_release) struct buffer word = BUFFER_UP_TO(VARIABLE_MAX);
        buffer_append_text(&word, *given);
        if (!scrub(&word, snapshot) || !text_list_append(arguments, buffer_string(&word)))
            return error_set(error, "cannot search the arguments for secrets");
    }
    return true;
}
