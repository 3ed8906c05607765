#include "proxy/policy/model/minting_list.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/scan/field_mask.h"

/* A server of one's own, or a gateway, may have its API below any path. */
#define ANY_BASE "**"

static void call_release(struct minting_call *call)
{
    free(call->line);
    text_list_clear(&call->methods);
    free(call->glob);
    text_list_clear(&call->words);
}

static bool add_word(struct text_list *words, struct slice word)
{
    char text[GLOB_LENGTH_MAX + 1];
    if (!slice_to_string(word, text, sizeof text))
        return false;
    for (char *next = text; *next; next++)
        *next = ascii_lower(*next);
    /* A request can leave a format out. */
    char *dot = strchr(text, '.');
    if (dot && (strcmp(dot, ".json") == 0 || strcmp(dot, ".xml") == 0))
        *dot = '\0';
    return !text[0] || text_list_append(words, text);
}

static bool read_path(struct minting_call *call, struct slice path, struct error *error)
{
    if (!glob_check(path, error))
        return false;
    /* Each of these is read in more than one way, so the words would not hold for all. */
    bool is_plain =
        path.length > 1 && !slice_ends_with(path, SLICE("/")) && !slice_contains(path, SLICE("/:"));
    for (size_t i = 0; i < path.length; i++)
        is_plain &= !ascii_is_one_of(path.data[i], "%;{<");
    if (!is_plain)
        return error_set(error, "write the path with * for a variable, and with no escape, "
                                "parameter or final slash");
    char glob[GLOB_LENGTH_MAX + 1] = ANY_BASE;
    size_t start = call->host.length ? 0 : strlen(ANY_BASE);
    if (!slice_to_string(path, glob + start, sizeof glob - start))
        return error_set(error, "the path is too long");
    while (path.length) {
        if (!add_word(&call->words, slice_cut_at_any(&path, "/*")))
            return error_no_memory(error);
    }
    return record_set_text(&call->glob, glob, error);
}

static bool read_exception(struct minting_call *call, struct slice rest, struct error *error)
{
    call->effect = MINTING_EXCEPTED;
    call->host = slice_take(rest, slice_find_byte(rest, '/'));
    for (size_t i = 0; !slice_equal(call->host, SLICE("*")) && i < call->host.length; i++) {
        if (!ascii_is_alnum(call->host.data[i]) && !ascii_is_one_of(call->host.data[i], ".-"))
            return error_set(error, "before the path of an exception, write a host's name or *");
    }
    return read_path(call, slice_drop(rest, call->host.length), error);
}

static bool check_names(const struct minting_call *call, struct error *error)
{
    struct slice names = call->names;
    for (size_t i = 0; i < names.length; i++) {
        bool separates = names.data[i] == ' ' && i && names.data[i - 1] != ' ';
        if (!separates && !ascii_is_alnum(names.data[i]) && names.data[i] != '_')
            return error_set(error, "a name after the path has only letters, digits and _");
    }
    if (call->effect != MINTING_MASKED)
        return true;
    struct field_mask mask = {0};
    bool fit = names.length > 0;
    while (fit && names.length)
        fit = field_mask_add(&mask, slice_cut(&names, ' '));
    return fit ||
           error_set(error,
                     "expected mask /PATH KEY..., with keys of at most %d bytes, and %d in all",
                     FIELD_MASK_KEY_MAX, FIELD_MASK_KEYS_SIZE - 2);
}

static bool call_parse(struct minting_call *call, const char *line, struct error *error)
{
    if (!record_set_text(&call->line, line, error))
        return false;
    struct slice rest = slice_of(call->line);
    if (line[0] == '!')
        return read_exception(call, slice_drop(rest, 1), error);
    if (slice_starts_with(rest, SLICE("mask "))) {
        call->effect = MINTING_MASKED;
        slice_cut(&rest, ' ');
    } else if (line[0] != '/') {
        char methods[GLOB_LENGTH_MAX];
        if (!slice_to_string(slice_cut(&rest, ' '), methods, sizeof methods) || !rest.length)
            return error_set(error, "expected [METHODS] /PATH [NAME]..., as in POST /v1/keys");
        if (!methods_parse(&call->methods, methods, error))
            return false;
    }
    struct slice path = slice_cut(&rest, ' ');
    call->names = rest;
    return read_path(call, path, error) && check_names(call, error);
}

bool minting_check_line(const char *line, struct error *error)
{
    SCOPED(call_release) struct minting_call call = {0};
    return call_parse(&call, line, error);
}

bool minting_list_parse(struct minting_list *list, const struct text_list *lines,
                        struct error *error)
{
    if (!lines->count)
        return true;
    list->calls = calloc(lines->count, sizeof *list->calls);
    if (!list->calls)
        return error_no_memory(error);
    for (size_t i = 0; i < lines->count; i++) {
        if (!call_parse(&list->calls[list->count++], lines->items[i], error))
            return error_prefix(error, "minting");
    }
    return true;
}

void minting_list_release(struct minting_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        call_release(&list->calls[i]);
    free(list->calls);
    *list = (struct minting_list){0};
}
