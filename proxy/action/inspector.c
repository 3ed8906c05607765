#include "proxy/action/inspector.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/unpack/decoder.h"

void *inspector_allocate(const struct inspector_input *input, size_t size)
{
    void *state = unpack_allocate(input->request->budget, size);
    input->actions->failed |= !state;
    return state ? memset(state, 0, size) : NULL;
}

bool inspector_may_be(const struct inspector_input *input, const char *method)
{
    char *item = (char *)method;
    return methods_close(&(struct text_list){&item, 1}, input->request->methods);
}

bool inspector_type_is_json(const struct inspector_input *input)
{
    const struct slice json = SLICE("json");
    return input->type.length >= json.length &&
           slice_equal_nocase(slice_drop(input->type, input->type.length - json.length), json);
}

void json_likeness_feed(struct json_likeness *likeness, struct slice bytes)
{
    /* UTF-32 has three zeros beside an ASCII character, and a gRPC message mostly starts with more.
     */
    const unsigned zeros_max = 3;
    for (size_t i = 0; i < bytes.length && likeness->verdict == JSON_LIKENESS_OPEN; i++) {
        char c = bytes.data[i];
        likeness->zeros = c ? 0 : likeness->zeros + 1;
        /* White space as any parser has it, and the bytes of a BOM. */
        bool is_blank = c ? ascii_is_one_of(c, " \t\n\r\v\f\x1e\xef\xbb\xbf\xfe\xff")
                          : likeness->zeros <= zeros_max;
        bool may_open = (c && ascii_is_one_of(c, "{[/")) || (c == '\\' && likeness->is_quoted);
        if (c == '"')
            likeness->is_quoted = true;
        else if (!is_blank)
            likeness->verdict = may_open ? JSON_LIKENESS_YES : JSON_LIKENESS_NO;
    }
}
