#include "proxy/policy/override.h"

#include "tokenizer/base/encode.h"
#include "tokenizer/slot.h"

/* The lists end in NULL. */
static const char *const method_headers[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                             "X-Method-Override", NULL};
/* Of most web frameworks, and of Google's APIs. */
static const char *const method_parameters[] = {"_method", "$httpMethod", NULL};
/* Of IIS's rewriters, and the frameworks that run behind them. */
static const char *const path_headers[] = {"X-Original-URL", "X-Rewrite-URL", NULL};

static bool is_among(struct slice name, const char *const *names)
{
    for (; *names; names++) {
        if (slot_names_alike(name, slice_of(*names)))
            return true;
    }
    return false;
}

static void add_from_query(struct request_methods *methods, struct slice query)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(query.length);
    struct field parameter;
    while (!text.failed && slot_next_parameter(&query, &parameter)) {
        buffer_clear(&text);
        percent_decode(&text, parameter.name);
        if (text.failed || !is_among(buffer_view(&text), method_parameters))
            continue;
        buffer_clear(&text);
        percent_decode(&text, parameter.value);
        methods_add_overrides(methods, buffer_view(&text));
    }
    if (text.failed)
        methods->overrides = METHODS_ALL;
}

struct request_methods override_find_methods(struct slice own, const struct swap_message *message)
{
    struct request_methods methods = {.own = own};
    for (size_t i = 0; i < message->field_count; i++) {
        if (is_among(message->fields[i].name, method_headers))
            methods_add_overrides(&methods, message->fields[i].value);
    }
    struct slice query = message->target;
    slice_cut(&query, '?');
    add_from_query(&methods, query);
    return methods;
}

bool override_replaces_path(const struct swap_message *message)
{
    for (size_t i = 0; i < message->field_count; i++) {
        if (is_among(message->fields[i].name, path_headers))
            return true;
    }
    return false;
}

bool override_is_header(struct slice name)
{
    return is_among(name, method_headers) || is_among(name, path_headers);
}
