#include "proxy/base/query_form.h"

#include <string.h>

#include "tokenizer/base/encode.h"

enum {
    PARAMETERS_MAX = 32
};

static bool append_decoded(struct text_list *list, struct slice text, struct error *error)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(text.length + 1);
    percent_decode(&decoded, text);
    const char *string = buffer_string(&decoded);
    if (!decoded.failed && strlen(string) != buffer_length(&decoded))
        return error_set(error, "a parameter holds a NUL");
    return (!decoded.failed && text_list_append(list, string)) || error_no_memory(error);
}

bool query_form_parse(struct query_form *form, struct slice query, struct error *error)
{
    while (query.length) {
        struct slice value = slice_cut(&query, '&');
        struct slice name = slice_cut(&value, '=');
        if (form->names.count == PARAMETERS_MAX)
            return error_set(error, "there are more than %d parameters", PARAMETERS_MAX);
        if (name.length && (!append_decoded(&form->names, name, error) ||
                            !append_decoded(&form->values, value, error)))
            return false;
    }
    return true;
}

const char *query_form_value(const struct query_form *form, const char *name)
{
    for (size_t i = 0; i < form->values.count; i++) {
        if (strcmp(form->names.items[i], name) == 0)
            return form->values.items[i];
    }
    return NULL;
}

void query_form_release(struct query_form *form)
{
    text_list_clear(&form->names);
    text_list_clear(&form->values);
}
