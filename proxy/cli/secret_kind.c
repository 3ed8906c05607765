#include "proxy/cli/secret_kind.h"

#include <string.h>

#include "proxy/cli/output.h"
#include "proxy/cli/value.h"
#include "proxy/policy/kind/kind.h"

const struct cli_option kind_option = {
    .name = "kind",
    .value = "KIND",
    .help = "static (the default) or hmac",
};
const struct cli_option hash_option = {
    .name = "hash",
    .value = "NAME",
    .help = "hmac: sha256 (the default), sha1, sha384, sha512",
};
const struct cli_option signature_option = {
    .name = "signature",
    .value = "FORMAT",
    .help = "hmac: the header's value, with {hex} or {base64}",
};

bool secret_choose_kind(struct call *call, const struct preset *preset, const char **kind)
{
    const char *name = call_value(call, &kind_option);
    const struct kind *chosen =
        kind_find(!name && preset ? preset->secret.kind : name, &call->error);
    if (!chosen)
        return call_blame(call, &kind_option);
    if (preset && chosen != kind_find(preset->secret.kind, &call->error))
        return call_misuse(call, "the preset %s is for another kind of secret; add --preset none",
                           preset->name);
    *kind = chosen == &static_kind ? NULL : chosen->name;
    return true;
}

static void drop_values(struct text_list *options, const char *name)
{
    for (size_t i = options->count; i--;) {
        struct slice line = slice_of(options->items[i]);
        if (slice_equal(slice_cut(&line, '='), slice_of(name)))
            text_list_remove(options, options->items[i]);
    }
}

static bool apply_option(struct call *call, const struct cli_option *option,
                         struct text_list *options)
{
    drop_values(options, option->name);
    if (option->repeats && call_count(call, option) == 1 &&
        strcmp(call_value(call, option), "any") == 0)
        return true;
    const char *value = NULL;
    for (size_t i = 0; (value = call_value_at(call, option, i)); i++) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&line, "%s=%s", option->name, value);
        const char *text = buffer_string(&line);
        if (line.failed || !text_list_add(options, text))
            return error_set(&call->error, "out of memory");
    }
    return true;
}

bool secret_apply_kind_options(struct call *call, struct secret_record *secret)
{
    for (const struct cli_option *const *option = OPTIONS(KIND_OPTIONS); *option; option++) {
        if (call_has(call, *option) && !apply_option(call, *option, &secret->kind_options))
            return false;
    }
    return kind_check(secret, &call->error) || call_blame(call, NULL);
}

bool secret_same_kind_options(const struct secret_record *a, const struct secret_record *b)
{
    bool same = a->kind_options.count == b->kind_options.count;
    for (size_t i = 0; same && i < a->kind_options.count; i++)
        same = text_list_has(&b->kind_options, a->kind_options.items[i]);
    return same;
}

void secret_warn_of_value(const struct secret_record *secret, const struct secret *value)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    struct error ignored;
    /* White space around a document, or in a key file, is no slip. */
    if (kind_key_read(&key, secret, value, &ignored) && !key.kind->read)
        value_warn(value, secret->record.name);
}
