#include "proxy/policy/eval/override.h"

#include "proxy/policy/eval/form_reader.h"
#include "tokenizer/swap/slot.h"

/* The lists end in NULL. */
static const char *const method_headers[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                             "X-Method-Override", NULL};
/* Of most web frameworks, of Google's APIs, and of Salesforce's. */
static const char *const method_parameters[] = {"_method", "$httpMethod", "_HttpMethod", NULL};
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

struct request_methods override_find_methods(struct slice own, const struct swap_message *message)
{
    struct request_methods methods = {.own = own};
    for (size_t i = 0; i < message->field_count; i++) {
        if (is_among(message->fields[i].name, method_headers))
            methods_add_overrides(&methods, message->fields[i].value);
    }
    struct slice query = message->target;
    slice_cut(&query, '?');
    methods.overrides |= form_reader_read_query(query);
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

/* ASP.NET looks for the header's name among the fields too. */
bool override_is_field(struct slice name)
{
    return name.length && (is_among(name, method_parameters) || is_among(name, method_headers));
}

bool override_is_header(struct slice name)
{
    return is_among(name, method_headers) || is_among(name, path_headers);
}
